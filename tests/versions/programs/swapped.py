"""What test_swapping.py runs."""

import ctypes
import json
import os
import random

import torch


def one_tensor():
    tensor = torch.empty(3 << 20, dtype=torch.uint8, device="cuda")
    print(len(torch.cuda.memory_snapshot()), "segments")
    return tensor


def one_tensor_after_another_library():
    runtime = ctypes.CDLL("libnvidia-ml.so.1")  # every stub is one library
    assert runtime.cudaMalloc(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(5 << 20)) == 0
    one_tensor()


def accumulate():
    """Prints the modelled time of each launch. Kernels touch nothing, so the size costs nothing."""
    from programs.launches import Launches  # noqa: PLC0415

    lengths = random.Random(1)
    with torch.device("cuda"):
        layers = [(torch.nn.Linear(4096, 4096, bias=False), torch.nn.GELU()) for _ in range(16)]
    model = torch.nn.Sequential(*(module for layer in layers for module in layer))
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    with Launches() as launches:
        for _ in range(int(os.environ["STEPS"])):
            for _ in range(8):
                rows = lengths.randrange(int(os.environ["FEWEST_ROWS"]), 20481, 8)
                with torch.autocast("cuda", torch.bfloat16):
                    loss = model(torch.ones(rows, 4096, device="cuda")).sum()
                loss.backward()
            optimizer.step()
            optimizer.zero_grad()
    print(json.dumps(launches.durations_ns))


def collectives():
    """Gives four of five tensors to NCCL. They are so large that each has a segment to itself."""
    tensors = [torch.empty(8 << 20, device="cuda") for _ in range(5)]
    ctypes.CDLL(os.environ["REAL_NCCL"])  # its calls to itself must not count as unseen
    ctypes.CDLL(os.environ["STAND_IN"]).ncclCommInitRank(None, 0)
    distributed = torch.distributed
    distributed.init_process_group("nccl", store=distributed.HashStore(), rank=0, world_size=1)
    distributed.all_reduce(tensors[0])
    distributed.broadcast(tensors[1], 0)
    distributed.all_gather_into_tensor(tensors[2], tensors[3])
