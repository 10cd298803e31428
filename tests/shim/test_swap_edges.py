"""What meets a swapping job from the side, on the simulated driver."""

import pytest
from harness import BUILD, run
from swap_cases import LIMIT, moves


@pytest.fixture
def edge(tmp_path):
    def run_edge(name, **settings):
        settings = {"MEMPOOL_SWAP": "auto", "MEMPOOL_LIMIT": LIMIT, "SIMGPU_DEVICES": 2} | settings
        return run([BUILD / "tests/shim/swap/edges", name], cwd=tmp_path, **settings)

    return run_edge


@pytest.mark.parametrize("settings", [{"MEMPOOL_SWAP": "spill"}, {"MEMPOOL_SWAP_UNSEEN": "fault"}])
def test_a_block_that_is_away_is_still_its_devices_memory(edge, settings):
    edge("ask_about_blocks", **settings)


@pytest.mark.parametrize("mode", ["spill", "auto"])
def test_an_alias_of_a_block_is_right_or_refused(edge, mode):
    edge("alias_a_block", MEMPOOL_SWAP=mode)


@pytest.mark.parametrize(
    "name",
    [
        "write_just_after_a_use",
        "write_through_a_copied_table",
        "write_through_a_long_table",
        "write_from_a_peer",
        "write_during_a_release",
    ],
)
def test_a_write_from_the_side_is_kept(edge, name, tmp_path):
    edge(name)
    assert moves(tmp_path, demand=False) > 0


def test_no_block_lies_where_a_pair_of_small_integers_points(edge):
    edge("fill_the_address_space", MEMPOOL_LIMIT="none")


def test_a_host_function_that_allocates_does_not_stall_a_drain(edge):
    assert "paused" not in edge("run_a_host_function").stderr


def test_a_context_that_ends_during_moves_gives_all_its_frames_back(edge):
    edge("end_the_context_during_moves", MEMPOOL_SWAP_LIMIT="36M")
