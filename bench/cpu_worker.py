"""Trains on the CPU for host.py: answers each line ["step_ms", MODEL] with a step's time.

The time is the whole process's processor time, so that the trace's writer counts too.
"""

import json
import sys
import time
from collections.abc import Callable

import torch
from torch import nn
from train import Gpt, make_batch, train_step

STEPS = 2  # in a turn


def transformer() -> Callable[[], object]:
    model, batch = Gpt(width=128, layers=4), make_batch(size=4, length=64)
    optimizer = torch.optim.AdamW(model.parameters())
    return lambda: train_step(model, optimizer, batch)


def convolutions() -> Callable[[], object]:
    widths = [(3, 32), (32, 32), (32, 64), (64, 64)]
    model = nn.Sequential(
        *(nn.Sequential(nn.Conv2d(a, b, 3), nn.BatchNorm2d(b), nn.ReLU()) for a, b in widths)
    )
    images = torch.randn(8, 3, 32, 32)
    optimizer = torch.optim.AdamW(model.parameters())

    def step() -> None:
        model(images).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def main() -> None:
    torch.manual_seed(0)
    steps = {"CPU transformer": transformer(), "CPU convolution": convolutions()}
    for line in sys.stdin:
        _, name = json.loads(line)
        steps[name]()  # refills the caches that the other processes have emptied
        start = time.process_time()
        for _ in range(STEPS):
            steps[name]()
        print(1000 * (time.process_time() - start) / STEPS, flush=True)


if __name__ == "__main__":
    main()
