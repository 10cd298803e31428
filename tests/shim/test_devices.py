"""Threads on several GPUs, each of which has a lock of its own."""

import pytest
from conformance import check_trace
from harness import BUILD, run

PROGRAM = BUILD / "tests/shim/processes/devices"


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
    """With no service thread, which takes every lock and would wait with the first in hand."""
    settings = {"MEMPOOL_POOL": "arena", "MEMPOOL_FREE": "barrier", "MEMPOOL_IDLE": "never"}
    settings["MEMPOOL_CONTROL"] = "off"
    play("hit_and_fork_beside_a_held_lock", tmp_path, STUCK_CALL="cuCtxRecordEvent", **settings)


@pytest.mark.parametrize("free", ["sync", "barrier"])
@pytest.mark.parametrize("pool", ["auto", "arena"])
def test_blocks_keep_their_contents_while_devices_and_peers_come_and_go(pool, free, tmp_path):
    play(
        "work_on_every_device", tmp_path, MEMPOOL_POOL=pool, MEMPOOL_FREE=free, MEMPOOL_IDLE="20ms"
    )
