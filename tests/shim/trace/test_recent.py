"""Past the limit, the latest events are written at a failure, on request and at exit."""

import csv
import fcntl
import gzip
import os
import random
import signal
import subprocess
import time

import pytest
from harness import MEMPOOL, SHIM, environment, mempool, mempool_json, read_events, run
from traces import GIB, KIB, MIB, Trace
from training_job import Job

LIMIT = "48K"  # so the window has 400 to 550 events
WINDOW_EVENTS = 350


def random_job(dice, leaks):
    """A training loop with failures that it survives, new stacks, and one very large step."""
    trace, steps = Trace(), dice.randrange(120, 200)
    trace.event("context", dev=0, mem="device", addr=1, size=300 * MIB)
    trace.alloc(40 * GIB, "train.py:1", framework=True, owner="torch")
    trace.tensor(GIB, "train.py:1")
    marks, spike, output = dice.random() < 0.5, dice.randrange(steps), ()
    failing = dice.sample(range(steps), dice.choice([0, 1, 5]))
    for step in range(steps):
        trace.t += 10**9
        size = dice.randrange(1, 50) * MIB * (100 if step == spike else 1)
        activations = [trace.tensor(size, f"model.py:{line}") for line in range(1, 6)]
        trace.free(trace.tensor(size, "model.py:7"), trace.alloc(size, "model.py:8", mem="pinned"))
        earlier, output = output, trace.tensor(size, "train.py:8")
        if step in failing:
            trace.event("oom", f"late.py:{step}", dev=0, mem="device", size=99 * GIB)
        if leaks:
            trace.tensor(64 * KIB, "train.py:20")
        trace.free(earlier, *activations)
        if marks:
            trace.step()
    return trace


def rerecord(stage, full, *actions):
    """Returns how often the files were brought up to date."""
    command = [stage.programs / "rerecord", full, stage.trace, LIMIT, *actions]
    return int(run(command, shim=False).stdout)


def exported(path):
    """Each event, with the totals after it."""
    rows = csv.reader(mempool("export", "-f", "events", "-o", "-", path).stdout.splitlines())
    return [row for row in rows if "summary" not in row]


def at(path, moment):
    """But for categories, which are estimates after a summary."""
    keys = ("dev", "mem", "used_bytes", "t_ns", "steps_passed", "ledger", "lines")
    answer = mempool_json("peak", "--at", moment, path)
    return [[peak[key] for key in keys] for peak in answer["peaks"]]


def totals(path):
    return {name: n for name, n in mempool_json("stats", path).items() if isinstance(n, int)}


def hidden(stage):
    return sorted(path.name for path in stage.folder.glob(".*"))


@pytest.mark.parametrize("seed", range(8))
def test_answers_are_those_of_the_full_trace(stage, seed):
    dice, killed = random.Random(seed), seed % 3 == 0
    job = random_job(dice, leaks=seed % 2)
    times = [line["t"] for line in job.lines if "t" in line]
    full = job.save(stage.folder / "full.jsonl", status=None if killed else 0)
    actions = [f"ask={dice.randrange(1, len(times))}" for _ in range(3)]
    if seed % 4 == 1:
        start = dice.randrange(1, len(times) - 800)
        actions += [f"pause={start}", f"unpause={start + dice.randrange(1, 200)}"]
    rerecord(stage, full, *actions, *[f"ask={len(times)}", f"kill={len(times)}"] * killed)

    assert hidden(stage) == [".t.jsonl.recent", ".t.jsonl.tail"] * killed
    assert totals(stage.trace) == totals(full)
    for moment in ("peak", "end", f"{dice.choice(times[-WINDOW_EVENTS:])}ns"):
        assert at(stage.trace, moment) == at(full, moment)

    events, all_events = exported(stage.trace), exported(full)
    assert len(events) < len(all_events)
    assert events[-WINDOW_EVENTS:] == all_events[-WINDOW_EVENTS:]
    remaining = iter(all_events)
    assert all(event in remaining for event in events), "one is twice there, or out of order"
    failures = [i for i, event in enumerate(all_events) if "oom" in event]
    if failures and seed % 4 != 1:
        lead_up = all_events[: failures[-1] + 1][-WINDOW_EVENTS:]
        assert events[events.index(lead_up[0]) :][: len(lead_up)] == lead_up

    verdicts = [
        mempool_json("leaks", path)["processes"][0]["verdict"] for path in (stage.trace, full)
    ]
    assert verdicts == ["grows" if seed % 2 else "unknown" if killed else "none"] * 2


def test_time_in_a_summary_stretch_says_which_moment_it_shows(stage):
    full = random_job(random.Random(1), leaks=True).save(stage.folder / "full.jsonl")
    rerecord(stage, full)
    first, second = [line["t"] for line in stage.events("summary")][5:7]
    wanted = f"{(first + second) // 2}ns"
    assert mempool_json("peak", "--at", wanted, stage.trace)["t_ns"] == first
    assert at(stage.trace, wanted) == at(full, f"{first}ns")
    assert "lies in a summary stretch" in mempool("peak", "--at", wanted, stage.trace).stdout


def test_spikes_sees_a_temporary_that_only_the_end_of_the_run_has(stage):
    job = Trace()
    for step in range(600):
        job.t += 10**9
        kept = job.alloc(MIB, "serve.py:1")
        job.free(job.alloc(*((GIB, "serve.py:3") if step > 400 else (KIB, "serve.py:2"))), kept)
        job.step()
    rerecord(stage, job.save(stage.folder / "full.jsonl"))
    (memory,) = mempool_json("spikes", stage.trace)["processes"][0]["memory"]
    assert (memory["lines"][0]["number"], memory["lines"][0]["fall"]["high_bytes"]) == (
        3,
        GIB - KIB,
    )


@pytest.mark.parametrize("tooth", [15, 20, 25])
def test_leak_beneath_a_sawtooth_gets_no_all_clear(stage, tooth):
    job, garbage = Trace(), []
    for step in range(300):
        job.t += 10**9
        job.free(*[job.tensor(MIB, f"train.py:{line}") for line in (1, 2, 3)])
        garbage.append(job.tensor(2 * MIB, "train.py:4"))
        if step % tooth == tooth - 1:
            job.free(*garbage[:-1])
            garbage.clear()
        job.step()
    rerecord(stage, job.save(stage.folder / "full.jsonl"))
    assert mempool_json("leaks", stage.trace)["processes"][0]["verdict"] in ("grows", "unknown")


@pytest.mark.parametrize(("most_mib", "is_clear"), [(4096, False), (40, True)])
def test_a_buffer_that_is_regrown_in_summaries_passes_only_with_a_bound(stage, most_mib, is_clear):
    job, size = Trace(), 8 * MIB
    vector = job.tensor(size, "train.py:4")
    for step in range(400):
        job.t += 10**9
        job.free(*[job.tensor(MIB, f"train.py:{line}") for line in (1, 2, 3)])
        if min(step, most_mib) * MIB > size:
            job.t += 20 * 10**9  # so that a summary sees both the old buffer and the new
            old, vector = vector, job.tensor(size := size * 3 // 2, "train.py:4")
            job.free(old)
        job.step()
    rerecord(stage, job.save(stage.folder / "full.jsonl"))
    verdict = mempool_json("leaks", stage.trace)["processes"][0]["verdict"]
    assert (verdict in ("none", "levels_off")) == is_clear


def test_training_that_begins_in_summary_gets_its_categories_from_the_latest_events(stage):
    job = Job()
    for _ in range(600):
        job.drop(job.make(MIB, "data.py:1"))
    full = job.train(*[20] * 12).save(stage.folder / "full.jsonl")
    rerecord(stage, full)
    (found,), (expected,) = (mempool_json("peak", path)["peaks"] for path in (stage.trace, full))
    assert found["categories_estimated"]
    assert found["categories"]["activations"] == expected["categories"]["activations"] > 0


def test_segments_that_were_freed_in_summary_are_not_taken_for_another_streams(stage):
    job, segment = Trace(), {"framework": True, "owner": "torch"}
    sizes = range(64 * MIB, 72 * MIB, MIB)
    old = [job.alloc(size, "a.py:1", **segment) for size in sizes]
    for step in range(1000):
        job.free(job.tensor(MIB, "a.py:2"), *old * (step == 500))
    for size in sizes:
        job.tensor(size, "a.py:1", addr=job.alloc(size, "a.py:1", **segment)[1]["addr"])
    rerecord(stage, job.save(stage.folder / "full.jsonl"))
    assert mempool_json("peak", stage.trace)["mechanisms"] == []


def test_graphs_warm_up_that_only_its_stack_shows_is_counted_once_after_a_summary(stage):
    """Release 0.1 marked it neither in events nor in summaries."""
    job, warm_up = Trace(), "cudagraph_trees.py:685 in WarmUp"
    job.alloc(60 * MIB, warm_up, "a.py:1", owner="torch", framework=True)
    kept = job.tensor(4 * MIB, warm_up, "a.py:1")
    job.tensor(10 * MIB, warm_up, "a.py:1")
    for _ in range(1000):
        job.free(job.tensor(MIB, "a.py:2"))
    job.free(kept)
    rerecord(stage, job.save(stage.folder / "full.jsonl"))
    stage.trace.write_text(stage.trace.read_text().replace("WarmUp", "CUDAWarmupNode.run"))
    (end,) = mempool_json("peak", "--at", "end", stage.trace)["peaks"]
    assert end["ledger"]["shares"]["graph_pools"] == 50 * MIB


def test_week_of_failures_and_requests_leaves_small_files(stage):
    job = Trace()
    for _ in range(7 * 24 * 60):
        job.t += 60 * 10**9
        job.event("oom", "serve.py:2", dev=0, mem="device", size=99 * GIB)
    full = job.save(stage.folder / "full.jsonl", status=None)
    assert 10 < rerecord(stage, full, "kill=10080") < 100
    size = stage.trace.stat().st_size
    assert size < 5 * MIB  # the allowance for snapshots

    rerecord(stage, full, *(f"ask={n}" for n in range(9980, 10081)), "kill=10080")
    assert stage.trace.stat().st_size == size
    assert (stage.folder / ".t.jsonl.recent").stat().st_size < 100 * KIB
    assert totals(stage.trace) == totals(full)


def test_damaged_or_foreign_splice_is_passed_over_and_a_good_one_follows_its_trace(stage):
    job = random_job(random.Random(2), leaks=False)
    full = job.save(stage.folder / "full.jsonl")
    rerecord(stage, full, "ask=2000", "kill=2000")
    spliced, packed = exported(stage.trace), stage.folder / "t.jsonl.gz"
    packed.write_bytes(gzip.compress(stage.trace.read_bytes()))
    assert exported(packed) == spliced
    stage.run("pairs=5")
    aside, splice = stage.folder / "t.old1.jsonl", stage.folder / ".t.old1.jsonl.recent"
    assert exported(aside) == spliced

    whole = splice.read_bytes()
    splice.unlink()
    alone = exported(aside)
    assert len(alone) < len(spliced)
    for damaged in (
        b"",
        whole[:9],
        whole[:-200],
        whole.replace(b"free", b"\0\0\0\0", 1),
        b"\1" * 99,
    ):
        splice.write_bytes(damaged)
        assert exported(aside) == alone
    splice.write_bytes(whole)
    aside.write_text(aside.read_text().replace('"argv":', '"argv": '))
    assert exported(aside) == alone


def last_sizes(path, count):
    header, *events = exported(path)
    return [int(event[header.index("size")]) for event in events if "alloc" in event][-count:]


def waiting(stage, script, **settings):
    actor = stage.start(script, **{"MEMPOOL_TRACE_LIMIT": LIMIT} | settings)
    assert actor.stdout.readline() == "waiting\n"
    while not stage.trace.exists() or b"\n" not in stage.trace.read_bytes():
        time.sleep(0.01)
    return actor


@pytest.mark.parametrize("kernel", ["new-kernel", "old-kernel"])
def test_command_gets_the_last_events_of_a_running_process_and_exit_keeps_them(stage, kernel):
    actor = waiting(stage, f"{kernel} pairs=5000 alloc=777 await fork alloc=888")
    assert last_sizes(stage.trace, 1) == [777]
    assert mempool_json("peak", "--at", "now", stage.trace)["peaks"][0]["used_bytes"] == 777
    assert actor.communicate() and actor.returncode == 0
    assert last_sizes(stage.trace, 2) == [777, 888]
    assert mempool_json("stats", stage.trace)["allocs"] == 5002


@pytest.mark.parametrize(
    "settings",
    [{"MEMPOOL_TRACE_LIMIT": "none"}, {"MEMPOOL_TRACE_LIMIT": 0}, {"MEMPOOL_START": "paused"}],
    ids=["recording", "summaries-only", "paused"],
)
def test_now_is_now_without_a_window_too(stage, settings):
    waiting(stage, "pairs=100 alloc=777 await", **settings)
    assert mempool_json("peak", "--at", "now", stage.trace)["peaks"][0]["used_bytes"] == 777


def test_failure_leaves_the_events_before_it_even_if_the_process_is_then_killed(stage):
    actor = waiting(stage, "pairs=5000 alloc=777 run-out=1 await")
    while ".t.jsonl.recent" not in hidden(stage):
        time.sleep(0.01)
    actor.kill()
    actor.wait()
    assert last_sizes(stage.trace, 1) == [777]
    assert mempool_json("stats", stage.trace)["failures"] == 1


@pytest.mark.parametrize("lock", [fcntl.LOCK_SH, fcntl.LOCK_EX], ids=["a reader", "as on NFS"])
def test_trace_that_may_be_being_read_at_exit_is_not_rewritten(stage, lock):
    actor = waiting(stage, "pairs=5000 await alloc=777")
    with stage.trace.open("r+b") as reader:
        fcntl.lockf(reader, lock)
        before = reader.read()
        assert "in the hidden file .t.jsonl.recent" in actor.communicate()[1]
    assert stage.trace.read_bytes().startswith(before)
    assert last_sizes(stage.trace, 1) == [777]
    assert mempool_json("stats", stage.trace)["processes"][0]["status"] == 0


def test_rewrite_that_runs_out_of_room_says_so_and_loses_nothing(stage):
    """The window takes all that is past the limit, so both runs write about as much."""
    script = "pairs=1300 alloc=777"
    settings = {"MEMPOOL_TRACE_LIMIT": "200K", "MEMPOOL_POOL": "fine"}
    assert "hidden file" not in stage.run(script, **settings).stderr
    assert not stage.events("gap")
    room = stage.trace.stat().st_size - 50 * KIB
    done = stage.run(f"file-size-limit={room} {script}", **settings)
    assert "in the hidden file .t.jsonl.recent" in done.stderr
    assert stage.trace.stat().st_size == room
    assert last_sizes(stage.trace, 1) == [777]
    assert mempool_json("stats", stage.trace)["processes"][0]["status"] == 0


@pytest.mark.parametrize(("failing", "steps_taken"), [(0, 5), (1, 1), (2, 2), (3, 4)])
def test_rewrite_destroys_no_copy_of_the_end_until_another_is_synced(stage, failing, steps_taken):
    folder, splice = stage.trace.parent, ".t.jsonl.recent"
    steps = [f"fsync {splice}", f"fsync {folder.name}", "ftruncate t.jsonl", "fsync t.jsonl"]
    steps.append(f"unlink {splice}")
    spy = {"LD_PRELOAD": f"{SHIM} {stage.programs / 'storage_spy.so'}", "FAILING_SYNC": failing}
    done = stage.run("pairs=5000 alloc=777", MEMPOOL_TRACE_LIMIT=LIMIT, **spy)
    calls = (folder / "storage.log").read_text().splitlines()
    assert [call for call in calls if call in steps] == steps[:steps_taken]
    assert (f"in the hidden file {splice}" in done.stderr) == bool(failing)
    assert last_sizes(stage.trace, 1) == [777]


def test_command_keeps_the_events_that_it_asked_for_while_the_process_goes_on(stage):
    """The command is held up in the output of rank 0, which is more than a pipe takes."""
    stage.run("pairs=10000", MEMPOOL_TRACE="first.jsonl", RANK=0)
    actor = waiting(stage, "pairs=5000 alloc=777 await pairs=5000", RANK=1)
    export = [
        MEMPOOL,
        "export",
        "-f",
        "events",
        "-o",
        "-",
        stage.folder / "first.jsonl",
        stage.trace,
    ]
    with subprocess.Popen(export, env=environment(shim=False), stdout=-1, text=True) as command:
        sizes = csv.DictReader(command.stdout)
        next(sizes)
        actor.communicate()
        assert "777" in [row["size"] for row in sizes]


def test_splice_of_an_earlier_run_that_differs_only_in_its_times_is_passed_over(stage):
    def record(first_ns, size, *actions):
        job = Trace()
        job.t = first_ns
        for _ in range(200):
            job.free(job.alloc(MIB, "a.py:1"))
        job.alloc(size, "a.py:1")
        rerecord(stage, job.save(stage.folder / "full.jsonl"), *actions, "kill=802")

    record(10**12, 777, "ask=802")
    assert last_sizes(stage.trace, 1) == [777]
    stage.trace.unlink()
    (stage.folder / ".t.jsonl.tail").unlink()
    record(2 * 10**12, 888)
    assert last_sizes(stage.trace, 1) == [MIB]


def test_events_while_paused_stay_out(stage):
    stage.run("pairs=5000 alloc=777 stop alloc=888", MEMPOOL_TRACE_LIMIT=LIMIT)
    assert last_sizes(stage.trace, 1) == [777]
    assert mempool_json("peak", "--at", "end", stage.trace)["peaks"][0]["used_bytes"] == 777 + 888


def test_stopped_process_is_read_as_it_is(stage):
    actor = waiting(stage, "pairs=100 await")
    actor.send_signal(signal.SIGSTOP)
    os.waitpid(actor.pid, os.WUNTRACED)
    assert "may be stopped" in mempool("stats", stage.trace).stderr


def test_empty_stretch_after_the_latest_events_is_not_listed(stage):
    job = Trace()
    for _ in range(1000):
        job.free(job.alloc(MIB, "a.py:1"))
    rerecord(stage, job.save(stage.folder / "full.jsonl"), "ask=3002", "kill=3002")
    assert mempool("peak", "--at", "now", stage.trace).stdout.count("is in summary") == 1


def test_trace_that_ends_just_past_its_limit_is_whole(stage):
    job = Trace()
    for _ in range(150):
        job.free(job.alloc(MIB, "a.py:1"))
    full = job.save(stage.folder / "full.jsonl")
    assert full.stat().st_size > 48 * KIB
    rerecord(stage, full)
    assert not read_events(stage.trace, "gap", "summary")
    assert exported(stage.trace) == exported(full)
