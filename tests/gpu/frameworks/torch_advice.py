"""Jobs that run out of 2 GiB, each for its own reason. With `follow`, a job does as it was advised.

usage: torch_advice.py JOB [follow]
"""

import ctypes
import io
import sys

import torch
from torch import nn

MIB = 1 << 20
FOLLOW = "follow" in sys.argv


def take(mib):
    return torch.empty(mib * MIB, dtype=torch.uint8, device="cuda")


def mlp(layers, width, **options):
    parts = [(nn.Linear(width, width, device="cuda", **options), nn.Tanh()) for _ in range(layers)]
    return nn.Sequential(*(part for pair in parts for part in pair))


def encoder():
    layers = (nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True) for _ in range(6))
    return nn.Sequential(nn.Embedding(4096, 256), *layers, nn.Linear(256, 4096)).cuda()


def tokens(batch, length):
    return torch.randint(4096, (batch, length), device="cuda")


def train(model, batches, optimizer=None):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), 1e-3)
    for batch in batches:
        model(batch).float().square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()


def rows(width, dtype=None):
    return (torch.randn(8, width, device="cuda", dtype=dtype) for _ in range(3))


def kept_losses():
    model, losses = encoder(), []
    for step in range(60):
        train(model, [tokens(4, 64 + step * 37 % 64)])
        loss = model(tokens(4, 128)).mean()
        losses.append(loss.item() if FOLLOW else loss)


@torch.no_grad()
def kept_outputs():
    model, data, outputs = encoder().eval(), tokens(640, 256), []
    for batch in data.split(16):
        scores = model(batch)
        outputs.append(scores.cpu() if FOLLOW else scores)


@torch.no_grad()
def regrown_buffer():
    model = encoder().eval()
    scores = torch.empty(0, 256, 4096, device="cpu" if FOLLOW else "cuda")
    for _ in range(20):
        scores = torch.cat([scores, model(tokens(16, 256)).to(scores.device)])


def long_batch():
    lengths = [100, 128, 90, 120, 128, 110, 2048, 100]
    train(encoder(), (tokens(16, min(n, 128) if FOLLOW else n) for n in lengths))


def retry_in_handler():
    model = encoder()
    try:
        train(model, [tokens(256, 128)])
    except torch.OutOfMemoryError:
        if not FOLLOW:
            train(model, [tokens(32, 128)])
    torch.cuda.empty_cache()
    train(model, [tokens(32, 128)])


def large_batch():
    train(encoder(), (tokens(32 if FOLLOW else 256, 128) for _ in range(3)))


def optimizer_temporaries():
    model = mlp(25, 2048)
    train(model, rows(2048), torch.optim.Adam(model.parameters(), fused=FOLLOW or None))


def optimizer_state():
    model = mlp(40, 2048)
    train(model, rows(2048), (torch.optim.SGD if FOLLOW else torch.optim.Adam)(model.parameters()))


@torch.no_grad()
def large_model():
    dtype = torch.bfloat16 if FOLLOW else torch.float32
    mlp(40, 4096, dtype=dtype)(next(rows(4096, dtype)))


def checkpoint():
    model, file = mlp(12, 4096), io.BytesIO()
    torch.save(model.state_dict(), file)
    file.seek(0)
    state = torch.load(file, map_location="cpu" if FOLLOW else None)
    model.load_state_dict(state)
    train(model, rows(4096))


@torch.no_grad()
def autocast():
    model = mlp(24, 4096)
    with torch.autocast("cuda", torch.bfloat16, cache_enabled=not FOLLOW):
        model(next(rows(4096)))


def fft_plans():
    _weights = take(1800)
    if FOLLOW:
        torch.backends.cuda.cufft_plan_cache.max_size = 4
    for length in range(200_003, 200_163, 2):
        torch.fft.fft(torch.ones(length, device="cuda"))


def blas_workspaces():
    matrix = torch.ones(256, 256, device="cuda")
    for _ in range(24):
        with torch.cuda.stream(torch.cuda.Stream()):
            matrix @ matrix
    take(1400)


def fragmentation():
    take(1500)
    _statistics = take(4)
    take(1700)


def library_request():
    take(1500)
    if FOLLOW:
        torch.cuda.empty_cache()
    block, size = ctypes.c_uint64(), ctypes.c_size_t(1024 * MIB)
    sys.exit(min(ctypes.CDLL("libcuda.so.1").cuMemAlloc_v2(ctypes.byref(block), size), 1))


def memory_fraction():
    if not FOLLOW:
        total = torch.cuda.get_device_properties(0).total_memory
        torch.cuda.set_per_process_memory_fraction(512 * MIB / total)
    take(1024)


globals()[sys.argv[1]]()
