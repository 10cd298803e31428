"""One job for each mechanism, on a line that ends in its name. `fixed` takes the way out.

usage: mechanisms.py MECHANISM [fixed]
"""

import io
import sys

import torch
from torch import nn

MIB = 1 << 20
FIXED = "fixed" in sys.argv


def layers():
    return nn.Sequential(*(nn.Linear(2048, 2048, device="cuda") for _ in range(16)))


@torch.no_grad()
def autocast_cache():
    model, x = layers(), torch.ones(4, 2048, device="cuda")
    for _ in range(4):
        with torch.autocast("cuda", torch.float16, cache_enabled=not FIXED):
            model(x)  # autocast_cache


@torch.no_grad()
def cudnn_search():
    torch.backends.cudnn.benchmark = not FIXED
    conv = nn.Conv2d(128, 128, 5, device="cuda")
    for side in range(64, 112, 4):
        conv(torch.ones(16, 128, side, side, device="cuda"))  # cudnn_search


def cufft_plan_cache():
    if FIXED:
        torch.backends.cuda.cufft_plan_cache.max_size = 4
    for length in range(100_003, 100_103, 2):
        torch.fft.fft(torch.ones(length, device="cuda"))  # cufft_plan_cache


def cupy_plan_cache():
    import cupy

    if FIXED:
        cupy.fft.config.get_plan_cache().set_size(1)
    for length in range(1_000_003, 1_000_035, 2):
        cupy.fft.fft(cupy.ones(length, "complex64"))  # cupy_plan_cache


def cublas_workspaces():
    x, one = torch.ones(256, 256, device="cuda"), torch.cuda.Stream()
    for _ in range(12):
        with torch.cuda.stream(one if FIXED else torch.cuda.Stream()):
            x @ x  # cublas_workspaces


def torch_load():
    model, file = layers(), io.BytesIO()
    torch.save(model.state_dict(), file)
    file.seek(0)
    model.load_state_dict(torch.load(file, map_location="cpu" if FIXED else None))  # torch_load


def pinned_rounding():
    torch.ones((256 if FIXED else 300) * MIB, dtype=torch.uint8).pin_memory()  # pinned_rounding


def stream_cache():
    one = torch.cuda.Stream()
    for _ in range(12):
        with torch.cuda.stream(one if FIXED else torch.cuda.Stream()):
            torch.ones(32 * MIB, device="cuda")  # stream_cache


def empty_cache():
    model = layers()
    for _ in range(20):
        model(torch.ones(4096, 2048, device="cuda")).sum().backward()
        if not FIXED:
            torch.cuda.empty_cache()  # empty_cache


def release_threshold():
    from cupy.cuda import runtime

    pool = runtime.deviceGetDefaultMemPool(0)
    runtime.memPoolSetAttribute(pool, runtime.cudaMemPoolAttrReleaseThreshold, FIXED << 40)
    stream = runtime.streamCreate()
    for _ in range(50):
        runtime.freeAsync(runtime.mallocAsync(64 * MIB, stream), stream)  # release_threshold
        runtime.streamSynchronize(stream)


globals()[sys.argv[1]]()
