"""Programs whose traces test_tracing.py reads. Each prints what PyTorch itself counted."""

import ctypes
import functools
import json
import os

import mempool
import torch

MIB = 1 << 20
empty = functools.partial(torch.empty, dtype=torch.uint8, device="cuda")  # adds no frame


def print_counts():
    print(json.dumps(torch.cuda.memory_stats()))


def training():
    small = empty(512)  # small
    del small
    torch.empty(5 * MIB)  # on the CPU
    weights = torch.empty(512, 512, device="cuda", requires_grad=True)  # weights
    weights.register_hook(lambda _: empty(7 * 512).numel() and None)  # hook
    loss = ((weights * weights) @ weights).sum()
    with mempool.scope("training"):
        loss.backward(retain_graph=True)  # first backward
    loss.backward()  # second backward
    torch.fft.fft(torch.empty(3, 1024, device="cuda", dtype=torch.cfloat))  # fft
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        empty(9 * 512)
    try:
        empty(1 << 40)  # too large
    except torch.cuda.OutOfMemoryError:
        print_counts()


def mechanisms():
    weights = [torch.empty(1024, 1024, device="cuda", requires_grad=True) for _ in range(16)]
    with torch.no_grad(), torch.autocast("cuda"):
        for weight in weights:
            weights[0] @ weight
    torch.empty(130 * MIB, dtype=torch.uint8, pin_memory=True)


def layers():
    """A segment of 20 MiB has room for three of these weights, and 0.5 MiB that can't be split."""
    shapes = [(1664, 1024), (1024, 1664), (1664, 1024)]
    model = torch.nn.Sequential(*(torch.nn.Linear(*shape, bias=False) for shape in shapes)).cuda()
    for batch in (512, 1024, 768):
        model(torch.empty(batch, 1664, device="cuda")).sum().backward()
        model.zero_grad()


def profiled():
    empty(1)
    with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
        kept = empty(3 * MIB)
    (made,) = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    assert made.nbytes() == kept.numel()


def uncached():
    kept = empty(3 * MIB)  # uncached
    square = kept.view(torch.float32)[:16].view(4, 4)
    square @ square


def graph_warm_up():
    """As torch.compile(mode="reduce-overhead") does it: into the graph's pool, with no capture."""
    empty(24 * MIB)
    pool, stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()
    (begin, *_), (end, *_) = (
        [getattr(torch._C, name) for name in names if hasattr(torch._C, name)]
        for names in (
            ["_cuda_beginAllocateCurrentThreadToPool", "_cuda_beginAllocateCurrentStreamToPool"],
            ["_cuda_endAllocateToPool", "_cuda_endAllocateCurrentStreamToPool"],
        )
    )
    with torch.cuda.stream(stream):
        begin(0, pool)
        empty(64 * MIB)
        end(0, *[pool] * (torch.__version__ >= "2.3"))
    empty(200 * MIB)


def pluggable_pool():
    path = os.environ["PLUGIN"]
    allocator = torch.cuda.memory.CUDAPluggableAllocator(path, "plugin_alloc", "plugin_free")
    pool = torch.cuda.MemPool(allocator.allocator())
    with torch.cuda.use_mem_pool(pool):
        kept = empty(100 * MIB)
    if "cumem" in path:
        ctypes.CDLL(path).plugin_sleep_and_wake(ctypes.c_void_p(kept.data_ptr()))
    empty(20 * MIB)
    os._exit(0)  # some releases crash in destroying a pool after its allocator


def symmetric_memory():
    empty(1)
    make = torch._C._distributed_c10d._SymmetricMemory.empty_strided_p2p
    group = ["group"] * (torch.__version__ < "2.6")
    kept = make((100 * MIB,), (1,), torch.uint8, torch.device("cuda", 0), *group)
    empty(20 * MIB)
    del kept


def split_size():
    empty(1)
    print(torch.cuda.memory_stats()["max_split_size"] // MIB)
