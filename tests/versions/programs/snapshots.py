"""Programs that write snapshot.pickle. Each prints what PyTorch itself counted on each device."""

import json
import os

import torch
from torch.cuda import memory

MIB = 1 << 20


def empty(size, device=0):
    return torch.empty(size, dtype=torch.uint8, device=f"cuda:{device}")


def record(**options):
    torch.cuda.init()
    memory._record_memory_history(
        **{"stacks": "python"} | json.loads(os.environ["RECORD"]) | options
    )


def dump():
    memory._dump_snapshot("snapshot.pickle")
    print(json.dumps([torch.cuda.memory_stats(device) for device in range(2)]))


def step(model, optimizer):
    loss = model(torch.empty(2048, 1024, device="cuda")).sum()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss


def train(steps, each_step):
    record()
    layers = [torch.nn.Linear(1024, 1024, bias=False) for _ in range(4)]
    model = torch.nn.Sequential(*(part for layer in layers for part in (layer, torch.nn.GELU())))
    optimizer = torch.optim.Adam(model.cuda().parameters())
    for _ in range(steps):
        step(model, optimizer)
        each_step()
    dump()


def training():
    train(12, lambda: None)


def leaking():
    kept = []
    train(40, lambda: kept.append(empty(3 * MIB)))


def mixed():
    """Two devices, a second stream, a graph's pool, and segments that go back to the driver."""
    record()
    kept = [empty(1000), empty(30 * MIB, 1), empty(19 * MIB + 5), empty(MIB)]
    for size in range(3, 90, 7):
        kept.append(empty(size * MIB + size))
        del kept[-2]
        torch.cuda.empty_cache()
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        kept.append(empty(7 * MIB))
    empty(9 * MIB).record_stream(stream)
    with torch.cuda.graph(torch.cuda.CUDAGraph(), pool=torch.cuda.graph_pool_handle()):
        kept.append(empty(5 * MIB))
    empty(11 * MIB).record_stream(stream)
    dump()


def pinned():
    record(record_pinned_host_memory=True)
    kept = [torch.empty(size * MIB, dtype=torch.uint8, pin_memory=True) for size in (3, 5)]
    del kept[1]
    dump()


def out_of_memory():
    record()
    kept = []
    try:
        while True:
            kept.append(empty(300 * MIB))
    except torch.cuda.OutOfMemoryError:
        dump()
