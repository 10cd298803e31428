"""Swapping on the real driver."""

import pytest
from harness import BUILD, read_events
from on_gpu import python, run_both_ways, run_on_gpu
from swap_cases import *  # noqa: F403
from swap_cases import (
    LIMIT,
    given_to_nccl_and_moved,
    moves,
    peak_held,
    test_state_that_is_used_in_place_keeps_every_word,
)

TORCH_LIMIT = 1 << 30
PATIENT = {"seconds": 240}  # mapping memory is slow on a GPU that other tests share
NCCL_BYTES = 400 << 20  # about what NCCL 2.28 allocates for one rank

# On a shared GPU its step is long enough to hide the moves.
pytest.mark.exclusive(test_state_that_is_used_in_place_keeps_every_word)


@pytest.fixture
def job(tmp_path):
    def run_job(name, **settings):
        command = [BUILD / "tests/shim/swap/job", name]
        return run_on_gpu(command, tmp_path, MEMPOOL_LIMIT=LIMIT, **settings)

    return run_job


@pytest.mark.timeout(300)
@pytest.mark.parametrize(("mode", "steps"), [("spill", 3), ("auto", 20)])
def test_pytorch_is_identical_past_the_limit(mode, steps, tmp_path):
    settings = {"MEMPOOL_SWAP": mode, "MEMPOOL_REPLACE_TORCH_ALLOCATOR": "on", **PATIENT}
    plain, swapped = run_both_ways(
        lambda: python("torch_swapped.py", steps), tmp_path, MEMPOOL_LIMIT=TORCH_LIMIT, **settings
    )
    assert plain.strip()
    assert swapped == plain
    assert peak_held(tmp_path) <= TORCH_LIMIT
    assert (moves(tmp_path, demand=False) > 0) == (mode == "auto")


@pytest.mark.timeout(300)
def test_ddp_is_identical_while_other_memory_moves_in_the_background(tmp_path):
    limit = TORCH_LIMIT + NCCL_BYTES
    plain, swapped = run_both_ways(
        lambda: python("torch_swapped.py", 20, "ddp"),
        tmp_path,
        MEMPOOL_SWAP="auto",
        MEMPOOL_LIMIT=limit,
        **PATIENT,
    )
    assert plain.strip()
    assert swapped == plain
    assert peak_held(tmp_path) <= limit
    assert "nccl_unseen" not in {notice["name"] for notice in read_events(tmp_path, "notice")}
    assert moves(tmp_path, demand=False) > 0
    given, moved = given_to_nccl_and_moved(tmp_path)
    assert (given > 0, moved) == (True, 0)


def test_no_other_device_can_pin_what_may_move(job):
    job("resist_pinning", MEMPOOL_SWAP="auto")
