"""Past the limit and while paused, the trace leaves events out and its totals stay exact."""

import gzip
import time

import pytest
from harness import mempool, mempool_json, read_events, run

TOTALS = ("allocs", "peak_live_bytes", "peak_held_bytes", "driver_allocs", "driver_bytes")


def totals(path):
    stats = mempool_json("stats", path)
    return {name: stats[name] for name in TOTALS}


def test_week_past_the_limit_has_the_totals_peak_and_leak_of_the_full_trace(stage):
    full, short = stage.folder / "full.jsonl", stage.folder / "short.jsonl"
    for path, limit in [(full, "none"), (short, "20K")]:
        run([stage.programs / "week"], shim=False, MEMPOOL_TRACE=path, MEMPOOL_TRACE_LIMIT=limit)

    assert totals(short) == totals(full)
    assert short.stat().st_size < full.stat().st_size / 3
    lines_at_peak = [
        [line for line in mempool("peak", path).stdout.splitlines() if "train.py:" in line]
        for path in (full, short)
    ]
    assert lines_at_peak[0] and lines_at_peak[0] == lines_at_peak[1]

    leaked = {e["addr"] for e in read_events(full, "alloc")}
    leaked -= {e["addr"] for e in read_events(full, "free")}
    assert {block["addr"] for block in read_events(short, "block")} == leaked

    times = [summary["t"] for summary in read_events(short, "summary")]
    assert 100 < len(times) < 500
    assert times[-2] - times[-3] > 20 * (times[1] - times[0])


@pytest.mark.parametrize("limit", ["0", "20K"])
def test_limit_bounds_the_file_and_keeps_the_totals(stage, limit):
    script = "keep=10 pairs=20000 alloc=5000000 free"
    stage.run(script, MEMPOOL_TRACE="full.jsonl")
    stage.run(script, MEMPOOL_TRACE_LIMIT=limit)
    assert [gap["why"] for gap in stage.events("gap")] == ["limit"]
    assert stage.trace.stat().st_size < 64 << 10
    assert totals(stage.trace) == totals(stage.folder / "full.jsonl")


def test_idle_process_past_the_limit_still_writes_its_totals(stage):
    stage.run("pairs=1000 sleep-ms=1000 kill", status=-9, MEMPOOL_TRACE_LIMIT="0")
    assert totals(stage.trace)["allocs"] == 1000


def kill_late(stage, **settings):
    """Kills a job a week in, just as a line begins to leak. Its next summary is hours away."""
    settings = {"MEMPOOL_TRACE": stage.trace, "MEMPOOL_TRACE_LIMIT": "20K"} | settings
    run([stage.programs / "week", "killed"], shim=False, status=-9, **settings)
    return stage.folder / ".t.jsonl.tail"


def test_week_that_is_killed_has_its_last_moment(stage):
    full = stage.folder / "full.jsonl"
    kill_late(stage, MEMPOOL_TRACE=full, MEMPOOL_TRACE_LIMIT="none")
    tail = kill_late(stage)
    assert totals(stage.trace) == totals(full)
    assert b'"line":112' in tail.read_bytes()
    assert [path.name for path in stage.folder.glob(".*")] == [tail.name]
    assert tail.stat().st_size < 64 << 10

    tail.unlink()
    assert 0 < totals(stage.trace)["allocs"] < totals(full)["allocs"]


def test_tail_follows_a_trace_that_is_renamed_aside_or_compressed(stage):
    kill_late(stage)
    expected = totals(stage.trace)
    stage.run("pairs=5")
    aside, packed = stage.folder / "t.old1.jsonl", stage.folder / "t.old1.jsonl.gz"
    packed.write_bytes(gzip.compress(aside.read_bytes()))
    assert totals(aside) == totals(packed) == expected
    assert totals(stage.trace)["allocs"] == 5


def test_damaged_tail_is_passed_over(stage):
    tail = kill_late(stage)
    whole = tail.read_bytes()
    tail.unlink()
    alone = totals(stage.trace)
    for damaged in (b"", whole[:100], whole.replace(b"site", b"\0\0\0\0"), b"\xff" * 1000):
        tail.write_bytes(damaged)
        assert totals(stage.trace) == alone


@pytest.mark.parametrize("kernel", ["new-kernel", "old-kernel"])
def test_running_job_has_a_tail_until_it_ends(stage, kernel):
    actor = stage.start(f"{kernel} pairs=1000 await fork", MEMPOOL_TRACE_LIMIT="0")
    actor.stdout.readline()
    while not list(stage.folder.glob(".*")):
        time.sleep(0.01)
    assert actor.communicate() and actor.returncode == 0
    assert [path.name for path in stage.folder.iterdir()] == [stage.trace.name]


def test_thousands_of_failures_do_not_fill_the_disk(stage):
    stage.run("keep=1000 run-out=3000", MEMPOOL_TRACE_LIMIT="0")
    # The allowance, then four snapshots a second at most. One for each failure would be 400 MB.
    (end,) = stage.events("end")
    assert stage.trace.stat().st_size < (8 << 20) + 4 * end["t"] / 1e9 * (256 << 10)
    assert stage.events("account")[-1]["failures"] == 3000


def test_paused_trace_records_between_start_and_stop(stage):
    script = "alloc=1 alloc=2 profiler-start free alloc=4 profiler-stop alloc=8 free"
    stage.run(script, MEMPOOL_START="paused")
    recorded = [(event["ev"], event["size"]) for event in stage.events("alloc", "free")]
    assert recorded == [("free", 2), ("alloc", 4)]
    assert [gap["why"] for gap in stage.events("gap")] == ["pause", "pause"]
    stats = totals(stage.trace)
    assert (stats["allocs"], stats["peak_live_bytes"]) == (4, 13)


def test_replay_sees_a_block_replaced_at_its_address_while_paused(stage):
    script = "alloc=1 profiler-start alloc=4096 profiler-stop free alloc=4096 profiler-start free"
    stage.run(script, MEMPOOL_START="paused")
    (first,), (last,) = stage.events("alloc"), stage.events("free")
    assert first["addr"] == last["addr"]
    assert mempool_json("replay", "--pool", "off", stage.trace)["allocs"] == 3


@pytest.mark.parametrize("mode", ["on", "paused"])
def test_call_before_the_first_cuda_call_outranks_the_setting(stage, mode):
    stage.run("stop alloc=1 start alloc=2", MEMPOOL_START=mode)
    assert [event["size"] for event in stage.events("alloc")] == [2]
    stage.run("start alloc=1 stop alloc=2", MEMPOOL_START=mode)
    assert [event["size"] for event in stage.events("alloc")] == [1]


@pytest.mark.parametrize(
    "settings",
    [{}, {"MEMPOOL_START": "paused"}, {"MEMPOOL_TRACE_LIMIT": 0}, {"MEMPOOL_TRACE": "/dev/full"}],
    ids=["recording", "paused", "past-the-limit", "unwritable"],
)
def test_program_gets_totals_that_include_its_last_call(stage, settings):
    done = stage.run("pairs=20000 alloc=3000 totals alloc=500 free totals", **settings)
    assert done.stdout == "3000 3000\n3000 3500\n"
