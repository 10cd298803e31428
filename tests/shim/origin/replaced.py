"""Drives a stand-in for PyTorch's allocator. The second argument names the scenario."""

import ctypes
import os
import sys
from ctypes import byref, c_bool, c_int64, c_size_t, c_uint64, c_void_p

from driver import cuda

MIB = 1 << 20
OWN_TENSORS, ALLOCATED, PEAK, RESERVED = 0, 48, 49, 60  # places in the statistics

torch = ctypes.CDLL(sys.argv[1])
torch.make.restype = c_void_p
torch.statistic.restype = c_int64
torch.share.restype = torch.copies_as_peer.restype = c_bool
cuda.simgpu_calls.restype = cuda.simgpu_used_bytes.restype = c_uint64


def make(size):
    return c_void_p(torch.make(c_size_t(size)))


def address(tensor):
    return c_uint64.from_address(tensor.value).value


def new_stream():
    stream = c_void_p()
    assert cuda.cuStreamCreate(byref(stream), 1) == 0
    return stream


def is_on_arena(size):
    before = torch.statistic(ALLOCATED)
    assert make(size)
    return torch.statistic(ALLOCATED) > before


def reuse_needs_no_barrier_or_wait():
    places = set()
    for _ in range(10):
        tensor = make(3 * MIB)
        places.add(address(tensor))
        torch.drop(tensor)
    assert len(places) == 1
    for call in (b"cuCtxWaitEvent", b"cuCtxSynchronize", b"cuMemAlloc"):
        assert cuda.simgpu_calls(call) == 0


def statistics_add_ours_to_theirs():
    kept, dropped = make(1000), make(4 * MIB)
    torch.drop(dropped)
    assert [torch.statistic(i) for i in (ALLOCATED, PEAK)] == [1024, 1024 + 4 * MIB]
    assert torch.statistic(RESERVED) == cuda.simgpu_used_bytes(0)
    torch.reset_stats()
    assert torch.statistic(PEAK) == 1024
    torch.drop(kept)
    torch.set_stream(new_stream())
    make(1000)
    assert torch.statistic(OWN_TENSORS) == 1


def empty_cache_gives_everything_back():
    torch.drop(make(64 * MIB))
    torch.empty_cache()
    assert cuda.simgpu_used_bytes(0) == torch.statistic(RESERVED) == 0


def other_streams_and_pools_keep_pytorchs_cache():
    assert is_on_arena(1000)
    torch.set_pool(True)
    assert not is_on_arena(1000)
    torch.set_pool(False)
    assert is_on_arena(1000)
    torch.set_stream(new_stream())
    assert not is_on_arena(1000)


def start_reading(tensor):
    """On another stream, where it takes SIMGPU_DELAY."""
    stream = new_stream()
    assert cuda.cuMemsetD8Async(c_uint64(address(tensor)), 0, c_size_t(1), stream) == 0
    torch.record_stream(tensor, stream)
    torch.record_stream(tensor, stream)
    return stream


def a_recorded_tensor_is_reused_only_after_its_stream():
    tensor = make(4 * MIB)
    place, stream = address(tensor), start_reading(tensor)
    torch.drop(tensor)
    assert address(make(4 * MIB)) != place or cuda.cuStreamQuery(stream) == 0
    cuda.cuStreamSynchronize(stream)
    make(1)
    assert torch.statistic(ALLOCATED) == 4 * MIB + 512


def a_recorded_tensor_is_waited_for_when_memory_runs_out():
    tensor = make(200 * MIB)
    stream = start_reading(tensor)
    torch.drop(tensor)
    assert make(200 * MIB)
    assert cuda.cuStreamQuery(stream) == 0
    assert torch.statistic(ALLOCATED) == 200 * MIB


def a_tensor_of_two_streams_outlasts_both():
    tensor, idle = make(MIB), new_stream()
    torch.record_stream(tensor, idle)
    busy = start_reading(tensor)
    torch.drop(tensor)
    make(1)
    assert torch.statistic(ALLOCATED) == MIB + 512 or cuda.cuStreamQuery(busy) == 0
    torch.empty_cache()
    assert cuda.cuStreamQuery(busy) == 0
    assert torch.statistic(ALLOCATED) == 512


def a_busy_stream_is_asked_once_however_many_tensors_it_holds():
    count = 300
    stream = start_reading(make(1))
    for _ in range(count):
        tensor = make(1)
        torch.record_stream(tensor, stream)
        torch.drop(tensor)
    assert cuda.simgpu_calls(b"cuEventQuery") < 10 * count
    torch.empty_cache()
    assert torch.statistic(ALLOCATED) == 512


def a_tensor_dropped_during_a_capture_leaves_it_whole():
    tensor, graph = make(MIB), c_void_p()
    stream = start_reading(tensor)
    assert cuda.cuStreamBeginCapture_v2(stream, 0) == 0
    torch.drop(tensor)
    assert cuda.cuStreamEndCapture(stream, byref(graph)) == 0
    torch.empty_cache()
    assert torch.statistic(ALLOCATED) == 0


def what_does_not_fit_is_pytorchs_to_refuse():
    assert not make(300 * MIB)
    assert is_on_arena(200 * MIB)


def devices_that_are_no_peers_get_a_peer_copy():
    cases = [(0, False), (1, True), (1, False)]
    assert [torch.copies_as_peer(*case) for case in cases] == [False, False, True]


def a_forked_child_can_drop_a_tensor():
    tensor = make(1000)
    if os.fork() == 0:
        torch.drop(tensor)
        os._exit(0)
    assert os.wait()[1] == 0


def unsupported():
    torch.halve_fraction()
    assert not torch.share(make(1000))


torch.start(sys.argv[2] != "other_backend")
globals()[sys.argv[2]]()
