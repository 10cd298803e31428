"""Runs the device out of memory in several ways, and prints how each went. Needs it to itself."""

import os
import subprocess
import sys
import traceback

import neighbour
import torch

MIB = 1 << 20
BLOCK_BYTES = 32 * MIB
CACHE_BYTES = 4096 * MIB

other = subprocess.Popen(
    [sys.executable, neighbour.__file__],
    env=os.environ | {"LD_PRELOAD": ""},
    stdin=subprocess.PIPE,
    stdout=subprocess.PIPE,
    text=True,
)


def ask_neighbour(request):
    print(request, file=other.stdin, flush=True)
    return int(other.stdout.readline())


def promise(name):
    """Runs the function at once, and starts the next from an empty device whatever happened."""

    def check(function):
        try:
            function()
            print(f"{name}: ok")
        except Exception:
            print(f"{name}: {traceback.format_exc()}")
        ask_neighbour("give")
        torch.cuda.empty_cache()

    return check


def leave_only_the_cache():
    for _ in range(2):  # the pool keeps the sizes that come back
        for block in [neighbour.allocate(BLOCK_BYTES) for _ in range(CACHE_BYTES // BLOCK_BYTES)]:
            neighbour.free(block)
    ask_neighbour("take")
    cached = torch.cuda.mem_get_info()[0]
    assert cached > CACHE_BYTES / 2, f"only {cached} bytes are cached"


def tensor_of(size):
    return torch.empty(int(size), dtype=torch.uint8, device="cuda")


# Made now, so that below it is the libraries that first need memory, not PyTorch.
matrix = torch.ones(64, 64).cuda()
images, filters = torch.ones(1, 8, 16, 16).cuda(), torch.ones(8, 8, 3, 3).cuda()
ask_neighbour("give")
free_bytes, total_bytes = torch.cuda.mem_get_info()


@promise("cuBLAS starts beside a full cache")
def _():
    leave_only_the_cache()
    assert (matrix @ matrix).cpu()[0, 0] == 64


@promise("cuDNN starts beside a full cache")
def _():
    leave_only_the_cache()
    assert torch.nn.functional.conv2d(images, filters).cpu()[0, 0, 0, 0] == 8 * 3 * 3


@promise("a kernel loads beside a full cache")
def _():
    leave_only_the_cache()
    assert matrix.sort().values.cumsum(0).cpu()[-1, 0] == 64


@promise("a tensor takes what mem_get_info promised")
def _():
    leave_only_the_cache()
    tensor_of(torch.cuda.mem_get_info()[0] - BLOCK_BYTES)


@promise("PyTorch flushes its cache and retries")
def _():
    retries = torch.cuda.memory_stats()["num_alloc_retries"]
    tensor_of(0.6 * free_bytes)
    tensor_of(0.7 * free_bytes)
    assert torch.cuda.memory_stats()["num_alloc_retries"] == retries + 1


@promise("PyTorch raises its own error and goes on")
def _():
    try:
        tensor_of(total_bytes)
    except torch.OutOfMemoryError:
        assert tensor_of(MIB).fill_(7).cpu()[-1] == 7
    else:
        raise AssertionError("the whole device fitted")


@promise("a neighbour gets the memory after empty_cache")
def _():
    before = ask_neighbour("take")
    ask_neighbour("give")
    for _ in range(2):
        tensors = [tensor_of(BLOCK_BYTES) for _ in range(CACHE_BYTES // BLOCK_BYTES)]
        del tensors
        torch.cuda.empty_cache()
    after = ask_neighbour("take")
    assert after > before - BLOCK_BYTES, f"it got {after} bytes, and {before} before"


other.communicate()
