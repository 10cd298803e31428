"""What is in the trace, and on stderr, however the process ends."""

import signal

import pytest
from harness import mempool_json


@pytest.mark.parametrize(
    "ending, returned, recorded",
    [
        ("", 0, 0),
        ("exit=3", 3, 3),
        ("_exit=4", 4, 4),
        ("quick-exit=5", 5, 5),
        ("abort", -signal.SIGABRT, 134),
        ("assert=0", -signal.SIGABRT, 134),
    ],
)
def test_nothing_is_lost(stage, ending, returned, recorded):
    stage.run(f"pairs=20000 {ending}", status=returned)
    events = stage.events("alloc", "free", "end")
    assert len(events) == 40001
    assert events[-1]["status"] == recorded


def test_kill_loses_only_the_last_moment(stage):
    stage.run("pairs=1000 sleep-ms=500 kill", status=-signal.SIGKILL)
    assert len(stage.events("alloc", "free", "end")) == 2000


def test_trace_of_a_killed_process_can_be_read(stage):
    stage.run("alloc=1 sleep-ms=500 pairs=100000 kill", status=-signal.SIGKILL)
    assert mempool_json("stats", stage.trace)["allocs"] > 0


@pytest.mark.parametrize("after_us", range(3000, 9000, 500))
def test_signal_handler_can_end_the_trace(stage, after_us):
    stage.run(f"pairs=1 exit-on-alarm={after_us} pairs=1000000000", status=9)
    assert stage.events()[-1]["status"] == 9


def test_failed_assert_keeps_its_message_and_gets_the_report(stage):
    done = stage.run("alloc=5 run-out=1 assert=0", status=-signal.SIGABRT)
    assert "number != 0" in done.stderr
    assert "1.00 TiB" in done.stderr


@pytest.mark.parametrize("ending", ["free-in-destructor", "free-at-quick-exit quick-exit=0"])
def test_frees_in_exit_handlers_are_recorded(stage, ending):
    stage.run(f"alloc=5 {ending}")
    assert [event["ev"] for event in stage.events("alloc", "free")] == ["alloc", "free"]


def test_forked_child_leaves_the_parents_trace_alone(stage):
    done = stage.run("pairs=100 fork pairs=100")
    assert len(stage.events("start", "alloc", "end")) == 202
    assert list(stage.folder.iterdir()) == [stage.trace]
    assert len(done.stderr.splitlines()) == 1


@pytest.mark.parametrize("limit", ["none", "0"])
def test_failed_allocation_is_on_disk_before_the_call_returns(stage, limit):
    stage.run("alloc=5 run-out=1 kill", status=-signal.SIGKILL, MEMPOOL_TRACE_LIMIT=limit)
    assert [event["size"] for event in stage.events("alloc", "block", "oom")][-2:] == [5, 1 << 40]


@pytest.mark.parametrize("path", ["t.jsonl", "/dev/full"])
def test_report_follows_a_failure_only_if_the_program_fails(stage, path):
    assert "out of" not in stage.run("alloc=5 run-out=1", MEMPOOL_TRACE=path).stderr
    assert "1.00 TiB" in stage.run("alloc=5 run-out=1 exit=1", status=1, MEMPOOL_TRACE=path).stderr


@pytest.mark.parametrize(
    "settings, status, lines",
    [
        ({"RANK": 0}, 0, 1),
        ({"RANK": 1}, 0, 0),
        ({"RANK": 1}, 1, 1),
        ({"MEMPOOL_LOG": "quiet"}, 1, 0),
    ],
)
def test_exit_line_comes_from_rank_0_and_failing_ranks(stage, settings, status, lines):
    done = stage.run(f"alloc=1 exit={status}", status=status, **settings)
    assert len(done.stderr.splitlines()) == lines


def test_debug_log_names_the_options_and_each_retry(stage):
    done = stage.run("pairs=4 run-out=1", MEMPOOL_LOG="debug")
    assert "MEMPOOL_TRACE=t.jsonl" in done.stderr
    assert "cached memory was released" in done.stderr


@pytest.mark.parametrize("script", ["reuse-descriptors run-out=1", "run-out=1 reuse-descriptors"])
def test_no_message_goes_into_a_file_that_took_the_number_of_stderr(stage, script):
    stage.run(f"{script} exit=1", status=1, MEMPOOL_MISSPELT=1)
    assert (stage.folder / "own").read_text() == ""


def test_a_warning_that_nobody_reads_does_not_end_the_program(stage):
    actor = stage.start("await alloc=1", MEMPOOL_MISSPELT=1)
    actor.stderr.close()
    actor.stdin.close()
    assert actor.wait(timeout=30) == 0
