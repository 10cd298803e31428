"""The idle release and IPC under real frameworks. The conformance suite has the driver's cases."""

import pytest
from on_gpu import of_kind, python, run_both_ways, torchrun, traces_in


@pytest.mark.parametrize("pool", ["fine", "arena"])
def test_the_cache_is_released_beside_nccl(pool, tmp_path):
    plain, shim = run_both_ways(
        lambda: torchrun("nccl_idle.py"), tmp_path, MEMPOOL_POOL=pool, MEMPOOL_IDLE="5ms"
    )
    assert shim == plain != ""
    (events,) = [events for events in traces_in(tmp_path) if of_kind(events, "alloc")]
    ours = {event["tid"] for event in of_kind(events, "release")}
    assert ours - {event.get("tid") for event in of_kind(events, "free")}


@pytest.mark.parametrize(
    "settings",
    [{"MEMPOOL_POOL": "arena"}, {"MEMPOOL_REPLACE_TORCH_ALLOCATOR": "on"}],
    ids=["cache-on-arena", "tensors-on-arena"],
)
def test_tensors_on_the_arena_are_shared_between_processes(settings, tmp_path):
    plain, shim = run_both_ways(lambda: python("torch_sharing.py"), tmp_path, **settings)
    assert shim == plain != ""
    assert any(event.get("via") == "ipc" for events in traces_in(tmp_path) for event in events)
