"""Where the trace goes, and that trouble with its file never stops the program (rule 12)."""

import json
import os
import select
import signal
import socket
import time
from pathlib import Path

import pytest
from harness import SANITIZED, SHIM, mempool_json, read_events

GIB = 1 << 30


def until(condition):
    while not condition():  # the test's own time limit ends this
        time.sleep(0.01)


def has_line(path, kind):
    return path.exists() and f'"ev":"{kind}"' in path.read_text()


def the_one_complaint(stderr):
    (line,) = stderr.splitlines()
    assert line.startswith("mempool: can't ") and line.endswith("the run goes on without it")
    return line


def sizes(path):
    return [event["size"] for event in read_events(path, "alloc")]


def test_default_path_is_named_at_exit(stage):
    done = stage.run("alloc=3145728", MEMPOOL_TRACE="")
    (path,) = (stage.folder / "mempool-traces").iterdir()
    start = read_events(path)[0]
    assert path.name == f"{socket.gethostname()}.{start['pid']}.jsonl"
    (line,) = done.stderr.splitlines()
    assert "3.00 MiB" in line and line.endswith(f" mempool-traces/{path.name}")


def test_pattern_takes_rank_and_variables(stage):
    stage.run("alloc=1", MEMPOOL_TRACE="a/%q{JOB}/%r-100%%%q{UNSET}.jsonl", JOB="j7", RANK=3)
    assert sizes(stage.folder / "a/j7/3-100%.jsonl") == [1]


def test_tilde_is_the_home_folder(stage):
    stage.run("alloc=1", MEMPOOL_TRACE="~/t.jsonl", HOME=stage.folder / "home")
    assert sizes(stage.folder / "home/t.jsonl") == [1]


def test_off_writes_and_says_nothing(stage):
    assert stage.run("pairs=10", MEMPOOL_TRACE="off").stderr == ""
    assert list(stage.folder.iterdir()) == []


def test_changing_folder_does_not_move_the_trace(stage):
    (stage.folder / "elsewhere").mkdir()
    stage.run("chdir=elsewhere alloc=1 chdir=/ alloc=2")
    assert sizes(stage.trace) == [1, 2]


def test_old_traces_are_renamed_aside(stage):
    for size in (1, 2, 3):
        stage.run(f"alloc={size}")
    found = {path.name: sizes(path) for path in stage.folder.iterdir()}
    assert found == {"t.old1.jsonl": [1], "t.old2.jsonl": [2], "t.jsonl": [3]}


def test_exec_keeps_both_traces(stage):
    stage.run("alloc=111 sleep-ms=400 exec")
    assert sizes(stage.folder / "t.old1.jsonl") == [111]
    assert sizes(stage.trace) == [222]


def test_64_processes_given_one_path_each_get_a_file(stage):
    stage.trace.write_text("an old trace\n")
    actors = [stage.start(f"await alloc={size} await") for size in range(1, 65)]
    for actor in actors:
        actor.stdout.readline()
    for actor in actors:
        print(file=actor.stdin, flush=True)
    until(lambda: sum(has_line(path, "alloc") for path in stage.folder.glob("t.[0-9j]*")) == 64)
    for actor in actors:
        print(file=actor.stdin, flush=True)
    assert {actor.wait() for actor in actors} == {0}

    assert (stage.folder / "t.old1.jsonl").read_text() == "an old trace\n"
    for size, actor in enumerate(actors, 1):
        own = stage.folder / f"t.{actor.pid}.jsonl"
        assert sizes(own if own.exists() else stage.trace) == [size]
    assert len(list(stage.folder.iterdir())) == 65


@pytest.mark.skipif(SANITIZED, reason="it closes descriptors that another thread uses")
@pytest.mark.parametrize("kernel", ["", "old-kernel"])
def test_reused_descriptors_never_get_our_bytes(stage, kernel):
    actor = stage.start(f"{kernel} alloc=1 await reuse-descriptors pairs=5000 fork alloc=2")
    until(lambda: has_line(stage.trace, "alloc"))
    actor.communicate()
    assert actor.wait() == 0
    assert (stage.folder / "own").read_bytes() == b""
    assert sizes(stage.trace) == [1, *[1000] * 5000, 2]


def test_trace_can_go_to_stdout(stage):
    lines = stage.run("alloc=7", MEMPOOL_TRACE="/dev/stdout").stdout.splitlines()
    events = [json.loads(line) for line in lines]
    assert [event["size"] for event in events if event["ev"] == "alloc"] == [7]
    assert events[-1]["ev"] == "end"


@pytest.mark.parametrize(
    "path, cause",
    [
        ("/dev/full", "No space left"),
        ("/proc/mempool/t.jsonl", "No such file"),  # read-only for root too
        ("file/t.jsonl", "Not a directory"),
        ("x" * 5000, "too long"),
    ],
    ids=["full", "read-only", "under-a-file", "long"],
)
def test_unwritable_trace_costs_one_line(stage, path, cause):
    (stage.folder / "file").touch()
    assert cause in the_one_complaint(stage.run("pairs=50000", MEMPOOL_TRACE=path).stderr)


@pytest.mark.parametrize("path", ["new/", "old", "old/"])
def test_a_folder_gets_a_trace_for_each_process(stage, path):
    (stage.folder / "old").mkdir()
    for _ in range(2):
        assert "can't write" not in stage.run("pairs=5", MEMPOOL_TRACE=path).stderr
    assert len(list((stage.folder / path).glob("*.*.jsonl"))) == 2
    assert mempool_json("stats", stage.folder / path)["allocs"] == 5


def test_file_size_limit_does_not_kill_the_program(stage):
    done = stage.run(
        "file-size-limit=100000 pairs=5000", MEMPOOL_POOL="fine"
    )  # the simulated arena is a file
    assert "too large" in the_one_complaint(done.stderr)
    assert 0 < mempool_json("stats", stage.trace)["allocs"] < 5000


def test_deleted_trace_is_let_go(stage):
    actor = stage.start("alloc=1 await pairs=5000")
    until(lambda: has_line(stage.trace, "alloc"))
    stage.trace.unlink()
    assert "deleted" in the_one_complaint(actor.communicate()[1])
    assert actor.returncode == 0


@pytest.mark.parametrize("size, reserve", [(20 * GIB, GIB), (2000 * GIB, 10 * GIB)])
def test_disk_keeps_its_reserve(stage, size, reserve):
    room = 3 << 20
    disk = {"LD_PRELOAD": f"{SHIM} {stage.programs / 'tight_disk.so'}", "TIGHT_DISK_SIZE": size}
    done = stage.run("pairs=50000", **disk, TIGHT_DISK_FREE=reserve + room)
    assert "nearly full" in the_one_complaint(done.stderr)
    assert room / 2 < stage.trace.stat().st_size <= room

    stage.trace.unlink()
    the_one_complaint(stage.run("pairs=1", **disk, TIGHT_DISK_FREE=reserve - room).stderr)
    assert stage.trace.stat().st_size == 0


def test_closed_pipe_costs_one_line(stage):
    os.mkfifo(stage.trace)
    actor = stage.start("alloc=1 await pairs=5000")
    with open(stage.trace) as pipe:
        pipe.readline()
    assert "Broken pipe" in the_one_complaint(actor.communicate()[1])
    assert actor.returncode == 0


def test_pipe_that_nobody_reads_stops_nothing(stage):
    os.mkfifo(stage.trace)
    done = stage.run("pairs=100000")
    (line,) = done.stderr.splitlines()
    assert "stalled" in line


def test_stalled_pipe_goes_on_in_summary_and_recovers(stage):
    os.mkfifo(stage.trace)
    actor = stage.start("keep=5 pairs=100000 await alloc=77")
    lines = []
    with open(stage.trace) as pipe:
        assert actor.stdout.readline() == "waiting\n"
        for line in pipe:
            lines.append(line)
            if '"resume"' in line:
                print(file=actor.stdin, flush=True)
    copy = stage.folder / "copy.jsonl"
    copy.write_text("".join(lines))
    assert [gap["why"] for gap in read_events(copy, "gap")] == ["stall"]
    assert sizes(copy)[-1] == 77 and len(sizes(copy)) < 100000
    stats = mempool_json("stats", copy)
    assert (stats["allocs"], stats["peak_live_bytes"]) == (100006, 6000)


def test_pipe_that_only_trickles_counts_as_stalled(stage):
    os.mkfifo(stage.trace)
    actor = stage.start("pairs=100000 await")  # some 25 MB, which would take the reader a minute
    with open(stage.trace, "rb", buffering=0) as pipe:
        trickled = b""
        while not select.select([actor.stdout], [], [], 0.1)[0]:
            trickled += pipe.read(40_000)
        actor.stdin.close()
        assert b'"why":"stall"' in trickled + pipe.readall()


def test_our_threads_take_no_signal(stage):
    actor = stage.start("pairs=10 await")
    until(lambda: has_line(stage.trace, "alloc"))

    def ours():
        tasks = Path(f"/proc/{actor.pid}/task").glob("*/status")
        texts = [task.read_text().splitlines() for task in tasks]
        statuses = [dict(line.split(":\t", 1) for line in text) for text in texts]
        return [status for status in statuses if status["Name"].startswith("mempool-")]

    until(lambda: len(ours()) == 3)  # each names itself once it runs
    for status in ours():
        for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
            assert int(status["SigBlk"], 16) >> (number - 1) & 1
