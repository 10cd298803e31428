"""Makes 1 GiB in the way that the argument names, then an ordinary tensor of 100 MiB."""

import os
import sys

import torch

MIB = 1 << 20


def mib(count):
    return torch.empty(count * MIB, dtype=torch.uint8, device="cuda")


def pluggable(library):
    allocator = torch.cuda.memory.CUDAPluggableAllocator(library, "plugin_alloc", "plugin_free")
    pool = torch.cuda.MemPool(allocator.allocator())
    with torch.cuda.use_mem_pool(pool):
        return mib(1024), pool, allocator


def symmetric():
    make = torch._C._distributed_c10d._SymmetricMemory.empty_strided_p2p
    return make((1024 * MIB,), (1,), torch.uint8, torch.device("cuda", 0))


def compiled():
    """The product is freed within the graph, so it is idle in the graph's pool."""
    column = torch.ones(16384, 16, device="cuda")
    function = torch.compile(lambda x: (x @ x.T) @ x, mode="reduce-overhead")
    for _ in range(4):
        torch.compiler.cudagraph_mark_step_begin()
        function(column)
    return mib(2048), function  # so that the peak comes afterwards


mib(1)
kept = globals()[sys.argv[1]](*sys.argv[2:]), mib(100)
os._exit(0)  # PyTorch may destroy a pool after its allocator
