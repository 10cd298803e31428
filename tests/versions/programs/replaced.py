"""PyTorch with its tensors on the arena. Each scenario runs in a process of its own,
under a limit of 256 MiB, and with a delay on each copy and fill."""

import ctypes
import multiprocessing
import os
from ctypes import c_size_t, c_uint64, c_void_p

import torch
from programs.tensors import MIB, empty
from torch.cuda import memory_allocated

cuda = ctypes.CDLL("libcuda.so.1")
cuda.simgpu_calls.restype = cuda.simgpu_used_bytes.restype = c_uint64


def is_on_arena(tensor):
    return not any(
        0 <= tensor.data_ptr() - segment["address"] < segment["total_size"]
        for segment in torch.cuda.memory_snapshot()
    )


def start_filling(tensor):
    """On another stream, where it takes SIMGPU_DELAY."""
    stream = torch.cuda.Stream()
    address, handle = c_uint64(tensor.data_ptr()), c_void_p(stream.cuda_stream)
    assert cuda.cuMemsetD8Async(address, 0, c_size_t(1), handle) == 0
    tensor.record_stream(stream)
    tensor.record_stream(stream)
    return stream


def reuse_needs_no_barrier_or_wait():
    assert len({empty(3 * MIB).data_ptr() for _ in range(10)}) == 1
    for call in (b"cuCtxWaitEvent", b"cuCtxSynchronize", b"cuMemAlloc"):
        assert cuda.simgpu_calls(call) == 0


def statistics_add_the_arena_to_the_cache():
    def figures(name):
        stats = torch.cuda.memory_stats()
        return [stats[f"{name}.all.{kind}"] for kind in ("current", "peak", "allocated", "freed")]

    kept = empty(1000)
    empty(4 * MIB)
    assert figures("allocation") == figures("active") == [1, 2, 2, 1]
    rounded = [1024, 1024 + 4 * MIB, 1024 + 4 * MIB, 4 * MIB]
    assert figures("allocated_bytes") == figures("active_bytes") == rounded
    assert figures("requested_bytes") == [1000, 1000 + 4 * MIB, 1000 + 4 * MIB, 4 * MIB]
    assert figures("inactive_split_bytes") == figures("segment") == [0] * 4
    assert torch.cuda.memory_reserved() == cuda.simgpu_used_bytes(0)
    torch.cuda.reset_peak_memory_stats()
    torch.cuda.reset_accumulated_memory_stats()
    assert figures("allocated_bytes") == [1024, 1024, 0, 0]
    with torch.cuda.stream(torch.cuda.Stream()):
        cached = empty(2000)
    assert torch.cuda.memory_stats()["requested_bytes.small_pool.current"] == len(kept) + len(
        cached
    )


def empty_cache_gives_everything_back():
    empty(64 * MIB)
    torch.cuda.empty_cache()
    assert cuda.simgpu_used_bytes(0) == torch.cuda.memory_reserved() == 0


def other_streams_and_graphs_keep_pytorchs_cache():
    assert is_on_arena(empty(1000))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = empty(1000)
    assert not is_on_arena(captured)
    assert is_on_arena(empty(1000))
    with torch.cuda.stream(torch.cuda.Stream()):
        assert not is_on_arena(empty(1000))


def a_mem_pool_keeps_its_tensors():
    empty(1)
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        pooled = empty(1000)
    assert not is_on_arena(pooled)
    assert is_on_arena(empty(1000))
    os._exit(0)  # some releases can't destroy a pool that has a tensor


def a_recorded_tensor_is_reused_only_after_its_stream():
    tensor = empty(4 * MIB)
    place, stream = tensor.data_ptr(), start_filling(tensor)
    del tensor
    other = empty(4 * MIB)
    assert other.data_ptr() != place or stream.query()
    stream.synchronize()
    empty(1)
    assert memory_allocated() == 4 * MIB


def a_recorded_tensor_is_waited_for_when_memory_runs_out():
    stream = start_filling(empty(200 * MIB))
    assert is_on_arena(empty(200 * MIB))
    assert stream.query()
    assert memory_allocated() == 0


def a_tensor_of_two_streams_outlasts_both():
    tensor = empty(MIB)
    tensor.record_stream(torch.cuda.Stream())
    busy = start_filling(tensor)
    del tensor
    empty(1)
    assert memory_allocated() == MIB or busy.query()
    torch.cuda.empty_cache()
    assert busy.query()
    assert memory_allocated() == 0


def a_busy_stream_is_asked_once_however_many_tensors_it_holds():
    count = 300
    stream = start_filling(empty(1))
    for _ in range(count):
        empty(1).record_stream(stream)
    assert cuda.simgpu_calls(b"cuEventQuery") < 10 * count
    torch.cuda.empty_cache()
    assert memory_allocated() == 0


def a_tensor_dropped_during_a_capture_leaves_it_whole():
    tensor, graph = empty(MIB), c_void_p()
    stream = c_void_p(start_filling(tensor).cuda_stream)
    assert cuda.cuStreamBeginCapture_v2(stream, 0) == 0
    del tensor
    assert cuda.cuStreamEndCapture(stream, ctypes.byref(graph)) == 0
    torch.cuda.empty_cache()
    assert memory_allocated() == 0


def what_does_not_fit_is_pytorchs_to_refuse():
    try:
        empty(300 * MIB)
    except torch.cuda.OutOfMemoryError:
        assert is_on_arena(empty(200 * MIB))
    else:
        raise AssertionError("it fitted")


def devices_that_are_no_peers_get_a_peer_copy():
    here = empty(1000)
    here.clone()
    assert cuda.simgpu_calls(b"cuMemcpyPeerAsync") == 0
    here.to("cuda:1")
    assert cuda.simgpu_calls(b"cuMemcpyPeerAsync") == 1


def a_forked_child_can_drop_a_tensor():
    tensor = empty(1000)
    if os.fork() == 0:
        del tensor
        os._exit(0)
    assert os.wait()[1] == 0


def read_shared(shared):
    torch.cuda.init()
    storage = torch.UntypedStorage._new_shared_cuda(*shared)
    return torch.tensor([], dtype=torch.uint8, device="cuda").set_(storage).cpu().tolist()


def another_process_reads_a_shared_tensor():
    ours, theirs = multiprocessing.Pipe()
    if os.fork() == 0:  # before CUDA starts
        ours.close()
        os.environ["MEMPOOL_TRACE"] = "off"
        theirs.send(read_shared(theirs.recv()))
        os._exit(0)
    theirs.close()
    neighbour, tensor = empty(1), torch.tensor([3, 1, 4], dtype=torch.uint8).cuda()
    assert is_on_arena(tensor) and is_on_arena(neighbour)
    *shared, _, _ = tensor.untyped_storage()._share_cuda_()
    ours.send((*shared, b"", False))  # the simulated driver has no events between processes
    assert ours.recv() == [3, 1, 4]
    assert os.wait()[1] == 0


def halve_the_fraction():
    torch.cuda.set_per_process_memory_fraction(0.5)
