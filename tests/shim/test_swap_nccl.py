"""Swapping beside a stand-in for NCCL, whose kernel writes through a pointer that can't be seen.
The job checks its words, and faults if a page that NCCL writes is moving in the background."""

import pytest
from harness import BUILD, run
from swap_cases import LIMIT, given_to_nccl_and_moved, moves

PROGRAMS = BUILD / "tests/shim/swap/nccl"
ON_DEMAND = "swapped only on demand"


@pytest.fixture
def job(tmp_path):
    def run_job(*callers, ranks=1, **settings):
        program = PROGRAMS / ("static_job" if "own" in callers else "job")
        callers = [name if name == "own" else PROGRAMS / f"{name}.so" for name in callers]
        settings = {"MEMPOOL_SWAP": "auto", "MEMPOOL_LIMIT": LIMIT} | settings
        return run([program, str(ranks), *callers], cwd=tmp_path, **settings).stderr

    return run_job


@pytest.mark.parametrize(
    ("caller", "unseen"), [("directly", "read"), ("bound_now", "fault"), ("registering", "read")]
)
def test_only_what_nccl_is_never_given_moves_in_the_background(job, caller, unseen, tmp_path):
    assert ON_DEMAND not in job(caller, MEMPOOL_SWAP_UNSEEN=unseen)
    assert moves(tmp_path, demand=False) > 0
    assert given_to_nccl_and_moved(tmp_path) == (8 * 4, 0)


def test_buffers_are_seen_without_a_trace(job):
    assert ON_DEMAND not in job("directly", MEMPOOL_TRACE="off")


def test_ranks_that_wait_for_each_other_keep_swapping(job, tmp_path):
    assert "paused" not in job("directly", ranks=2, MEMPOOL_TRACE="%p.jsonl")
    assert [moves(trace, demand=False) > 0 for trace in tmp_path.glob("*.jsonl")] == [True, True]


@pytest.mark.parametrize(
    ("caller", "cause"),
    [
        ("unknown", "unknown.so uses the unknown function ncclOfALaterRelease"),
        ("profiling", "uses the unknown function pncclAllReduce"),
        ("address", "takes the address of ncclAllReduce"),
        ("lookup", "from dlsym"),
    ],
)
def test_a_call_that_cannot_be_seen_keeps_all_moves_on_demand(job, caller, cause, tmp_path):
    stderr = job(caller)
    assert (stderr.count(ON_DEMAND), cause in stderr) == (1, True)
    assert moves(tmp_path, demand=False) == 0


@pytest.mark.parametrize(
    ("late", "cause"),
    [
        ("bound_now", "bound_now.so may already have called"),
        ("embedding", "embedding.so has its own"),
    ],
)
def test_a_late_caller_ends_background_moves_in_time(job, late, cause, tmp_path):
    assert cause in job("directly", late)
    assert moves(tmp_path, demand=False) > 0


def test_a_static_copy_beside_the_library_keeps_all_moves_on_demand(job, tmp_path):
    assert "NCCL is linked statically" in job("directly", "own")
    assert moves(tmp_path, demand=False) == 0


def test_each_caller_keeps_its_own_copy_of_nccl(job):
    preloaded = PROGRAMS / "other_copy.so"
    assert "may have another ncclAllReduce" in job("directly", ALSO_LOAD=preloaded)


def test_a_caller_that_is_still_being_loaded_resolves_to_nccl():
    run([PROGRAMS / "resolve", PROGRAMS / "half_loaded.so"], shim=False)
