"""Runs out of memory in one way after another, and names each. Sizes follow the device's."""

import ctypes
import subprocess
import sys

import torch

MIB = 1 << 20


def take(size):
    return torch.empty(int(size) // (2 * MIB) * (2 * MIB), dtype=torch.uint8, device="cuda")


def fail_to_take(size):
    try:
        take(size)
    except torch.OutOfMemoryError:
        return
    sys.exit(f"{size} bytes fitted")


def live_data(room):
    _kept = take(0.9 * room)
    fail_to_take(0.2 * room)


def fragmentation(room):
    take(0.9 * room)
    _pin = torch.empty(4 * MIB, dtype=torch.uint8, device="cuda")
    fail_to_take(0.95 * room)


def framework_cache(room):
    take(0.9 * room)
    size = ctypes.c_size_t(room // 5)
    assert ctypes.CDLL("libcuda.so.1").cuMemAlloc_v2(ctypes.byref(ctypes.c_uint64()), size) == 2


def other_process(room):
    script = f"""import ctypes as c, sys
cuda, context = c.CDLL("libcuda.so.1"), c.c_void_p()
cuda.cuInit(0); cuda.cuDevicePrimaryCtxRetain(c.byref(context), 0); cuda.cuCtxSetCurrent(context)
print(cuda.cuMemAlloc_v2(c.byref(c.c_uint64()), c.c_size_t({room // 2})), flush=True)
sys.stdin.read()"""
    command = ["env", "-u", "LD_PRELOAD", sys.executable, "-c", script]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as neighbour:
        assert neighbour.stdout.readline() == b"0\n"
        fail_to_take(0.6 * room)


def framework_limit(room):
    torch.cuda.set_per_process_memory_fraction(0.1)
    fail_to_take(0.2 * room)
    torch.cuda.set_per_process_memory_fraction(1.0)


def graph_pools(room):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        take(0.5 * room)[:8].zero_()
    fail_to_take(0.6 * room)


torch.zeros(1, device="cuda")
for way in live_data, fragmentation, framework_cache, other_process, framework_limit, graph_pools:
    torch.cuda.empty_cache()
    way(torch.cuda.mem_get_info()[0])
    print(way.__name__)
