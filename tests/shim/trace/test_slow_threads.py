"""The exit waits for a thread of the trace that is only slow, and not for one that never ends."""

import os
import signal
import time

import pytest
from harness import SHIM

THREADS = ["writer", "file", "recent"]


def start(stage, thread, way, script=""):
    """Its trace passes the limit, so that all three threads have work at the exit."""
    return stage.start(
        f"pairs=300 {script} alloc=777",
        LD_PRELOAD=f"{SHIM} {stage.programs / 'slow_thread.so'}",
        MEMPOOL_TRACE_LIMIT="48K",
        SLOW_THREAD=f"mempool-{thread}",
        SLOW_WAY=way,
    )


def assert_whole(stage, actor):
    (line,) = actor.communicate(timeout=60)[1].splitlines()
    assert line.endswith("the trace is t.jsonl")
    *_, last, end = stage.events("alloc", "end")
    assert (last["size"], end["status"]) == (777, 0)


@pytest.mark.parametrize("thread", THREADS)
def test_a_busy_thread_loses_nothing(stage, thread):
    assert_whole(stage, start(stage, thread, "busy"))


def test_a_flush_that_timed_out_does_not_shorten_the_exit(stage):
    assert_whole(stage, start(stage, "writer", "late", "run-out=1"))


@pytest.mark.parametrize("thread", THREADS)
def test_a_process_that_is_stopped_during_its_exit_loses_nothing(stage, thread):
    actor = start(stage, thread, "stopped")
    assert os.WIFSTOPPED(os.waitpid(actor.pid, os.WUNTRACED)[1])
    time.sleep(1.2)
    actor.send_signal(signal.SIGCONT)
    assert_whole(stage, actor)


@pytest.mark.parametrize(
    "thread, way", [*((thread, "blocked") for thread in THREADS), ("writer", "spinning")]
)
def test_a_thread_that_never_goes_on_does_not_hang_the_exit(stage, thread, way):
    assert start(stage, thread, way).wait(timeout=60) == 0
