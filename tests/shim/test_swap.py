"""Swapping on the simulated driver."""

import json

import pytest
from harness import BUILD, mempool_json, read_events, run
from swap_cases import *  # noqa: F403
from swap_cases import LIMIT, moves, peak_held


@pytest.fixture
def job(tmp_path):
    def run_job(name, **settings):
        settings.setdefault("MEMPOOL_LIMIT", LIMIT)
        return run([BUILD / "tests/shim/swap/job", name], cwd=tmp_path, **settings)

    return run_job


@pytest.mark.parametrize("mode", ["spill", "auto"])
def test_a_full_device_swaps_as_a_limit_does(job, mode, tmp_path):
    job("train", MEMPOOL_SWAP=mode, MEMPOOL_LIMIT="none", SIMGPU_MEMORY=LIMIT)
    assert peak_held(tmp_path) <= 0.95 * LIMIT


def test_a_job_that_fits_moves_nothing(job, tmp_path):
    job("train", MEMPOOL_SWAP="auto", MEMPOOL_LIMIT="128M")
    assert not read_events(tmp_path, "swap_out")


def test_replay_makes_the_moves_that_the_run_made(job, tmp_path):
    job("train", MEMPOOL_SWAP="auto")
    replayed = mempool_json("replay", "--swap", "auto", "--limit", LIMIT, cwd=tmp_path)
    assert replayed["peak_held_bytes"] == peak_held(tmp_path)
    moved = sum(event["size"] for event in read_events(tmp_path, "swap_out"))
    assert replayed["step_out_bytes"] == pytest.approx(moved / 8, rel=0.25)
    assert moves(tmp_path, demand=False) > moves(tmp_path, demand=True)


@pytest.mark.parametrize("call", ["cuMemMap", "cuMemUnmap", "cuMemSetAccess", "cuMemcpyDtoDAsync"])
def test_a_failed_driver_call_loses_nothing(job, call, tmp_path):
    nth, log = 130, tmp_path / "calls.log"
    job("train", MEMPOOL_SWAP="auto", SIMGPU_FAIL=f"{call}:{nth}:999", SIMGPU_LOG=log)
    assert log.read_text().split().count(call) > nth, "the call failed, and was made again later"


def test_a_failure_while_the_link_is_timed_is_no_fault(job, tmp_path):
    """The first drain times a kernel, and the second a copy."""
    settings = {"SIMGPU_FAIL": "cuCtxRecordEvent:2:999", "SIMGPU_DELAY": "5ms"}
    job("update_lasting_state", MEMPOOL_SWAP="auto", MEMPOOL_LIMIT="200M", **settings)
    assert read_events(tmp_path, "timed")
    assert not read_events(tmp_path, "link")


def test_a_profiler_sees_the_moves(job):
    spy = BUILD / "tests/shim/trace/nvtx_spy.so"
    done = job("take_from_the_driver", MEMPOOL_SWAP="auto", NVTX_INJECTION64_PATH=spy)
    names = {json.loads(line).get("name") for line in done.stdout.splitlines()}
    assert {"out to host", "in from host", "remap", "wait"} <= names


def test_another_pool_is_refused(job):
    done = job("train", status=2, MEMPOOL_SWAP="spill", MEMPOOL_POOL="round")
    assert "MEMPOOL_SWAP=spill needs the arena" in done.stderr
    assert "MEMPOOL_PLAN" in job("train", status=2, MEMPOOL_SWAP="auto", MEMPOOL_PLAN="auto").stderr
