"""Pause, resume and sleep on the real driver."""

import pytest
from harness import BUILD, MEMPOOL
from on_gpu import of_kind, python, run_on_gpu, traces_in

JOB = BUILD / "tests/shim/control/job"
# On a GPU that other tests share, each of the driver's checkpoints takes seconds.
PATIENT = {"seconds": 240, "MEMPOOL_LOG": "debug"}
pytestmark = pytest.mark.timeout(300)


def count(folder, kind):
    return sum(len(of_kind(events, kind)) for events in traces_in(folder))


@pytest.mark.parametrize("work", ["copies", "training", "server"])
def test_100_pauses_change_no_result(work, tmp_path):
    command = python("torch_paused.py", work, MEMPOOL, 100)
    done = run_on_gpu(command, tmp_path, MEMPOOL_POOL="arena", **PATIENT)
    assert done.stdout.count("nothing is left on the GPU") == 20
    assert count(tmp_path, "resume") == 100


@pytest.mark.parametrize("pool", ["auto", "arena"])
def test_a_program_pauses_itself_among_its_threads(pool, tmp_path):
    run_on_gpu([JOB, "pauses", 40], tmp_path, MEMPOOL_POOL=pool, **PATIENT)
    assert count(tmp_path, "resume") == 40


def test_threads_that_wake_as_it_falls_asleep_lose_nothing(tmp_path):
    run_on_gpu([JOB, "naps", 200], tmp_path, MEMPOOL_SLEEP_AFTER="1ms", MEMPOOL_IDLE="1ms")
    assert count(tmp_path, "sleep") > 0
