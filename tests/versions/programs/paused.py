"""PyTorch pauses itself."""

import ctypes

import mempool
import torch
from programs.tensors import MIB, empty

cuda = ctypes.CDLL("libcuda.so.1")
cuda.simgpu_used_bytes.restype = ctypes.c_uint64


def the_idle_cache_is_dropped_and_no_other_gpu_is_touched():
    torch.cuda.set_device(1)
    data = torch.arange(MIB)
    kept = data.cuda()
    empty(64 * MIB)
    assert torch.cuda.memory_reserved() > 64 * MIB
    assert mempool.pause()
    assert cuda.simgpu_used_bytes(1) == 0
    mempool.resume()
    assert cuda.simgpu_used_bytes(1) < 64 * MIB > torch.cuda.memory_reserved()
    assert torch.equal(kept.cpu(), data)
    active = ctypes.c_int()
    cuda.cuDevicePrimaryCtxGetState(0, ctypes.byref(ctypes.c_uint()), ctypes.byref(active))
    assert not active.value


def a_capture_is_refused_and_stays_whole():
    source, target = torch.arange(8).cuda(), empty(64).view(torch.int64)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        target.copy_(source)
        try:
            mempool.pause()
        except RuntimeError:
            print("refused")
    assert mempool.pause()
    mempool.resume()
    graph.replay()
    assert target.tolist() == list(range(8))
