"""Threads on several GPUs, each of which has a lock of its own."""

import re

import pytest
from conformance import check_trace
from harness import BUILD, SANITIZED, SHIM, run

PROGRAM = BUILD / "tests/shim/processes/devices"
# With no service thread, which takes every lock and would wait with the first in hand.
UNDISTURBED = {"MEMPOOL_POOL": "arena", "MEMPOOL_IDLE": "never", "MEMPOOL_CONTROL": "off"}
HELD_LOCK = {**UNDISTURBED, "MEMPOOL_FREE": "barrier", "STUCK_CALL": "cuCtxRecordEvent"}


def play(scenario, folder, **settings):
    run([PROGRAM, scenario], cwd=folder, timeout=100, SIMGPU_DEVICES=4, **settings)
    for trace in folder.rglob("*.jsonl"):
        check_trace(trace)


@pytest.mark.parametrize(
    ("pool", "call"),
    [
        *(("arena", call) for call in ("cuMemCreate", "cuMemMap", "cuMemSetAccess", "cuMemUnmap")),
        *(("auto", call) for call in ("cuMemAlloc", "cuMemFree", "cuCtxSynchronize")),
    ],
)
def test_a_device_that_is_stuck_in_the_driver_holds_up_no_other(pool, call, tmp_path):
    play("grow_beside_a_stuck_device", tmp_path, MEMPOOL_POOL=pool, STUCK_CALL=call)


def test_hits_and_forks_go_on_while_another_devices_lock_is_held(tmp_path):
    play("hit_and_fork_beside_a_held_lock", tmp_path, **HELD_LOCK)


def test_a_pinned_free_takes_the_lock_of_a_device_that_came_into_use_meanwhile(tmp_path):
    play("add_a_device_during_a_pinned_free", tmp_path, **HELD_LOCK)


def play_exit(scenario, folder, **settings):
    if SANITIZED:
        pytest.skip("such an exit leaks the shim's tables")
    settings |= {"SIMGPU_DEVICES": 2, "MEMPOOL_TRACE": "trace.jsonl"}
    run([PROGRAM.with_name("device_exits"), scenario], cwd=folder, timeout=100, **settings)


@pytest.mark.parametrize(
    "scenario",
    ["exit_while_another_device_fills_the_ring", "exit_with_no_lock_while_the_ring_fills"],
)
def test_an_exit_from_within_the_shim_ends_while_a_thread_waits_for_the_trace(scenario, tmp_path):
    (offset,) = re.findall(r"(\w+) b recorder_ring\b", run(["nm", SHIM], shim=False).stdout)
    play_exit(scenario, tmp_path, RING_OFFSET=offset, **UNDISTURBED)


def test_a_handler_may_exit_while_another_device_waits_for_the_profiler(tmp_path):
    spy = BUILD / "tests/shim/trace/nvtx_spy.so"
    play_exit("exit_inside_the_profiler", tmp_path, NVTX_INJECTION64_PATH=spy, **UNDISTURBED)


def test_a_handler_may_exit_while_another_devices_lock_stays_held(tmp_path):
    play_exit("exit_beside_a_lock_that_stays_held", tmp_path, **HELD_LOCK)


@pytest.mark.parametrize("free", ["sync", "barrier"])
@pytest.mark.parametrize("pool", ["auto", "arena"])
def test_blocks_keep_their_contents_while_devices_and_peers_come_and_go(pool, free, tmp_path):
    play(
        "work_on_every_device", tmp_path, MEMPOOL_POOL=pool, MEMPOOL_FREE=free, MEMPOOL_IDLE="20ms"
    )
