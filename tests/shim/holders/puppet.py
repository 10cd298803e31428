"""Keeps some tensors, then runs each line of its input and prints the value."""

import ctypes  # noqa: F401 - these are for those lines
import os  # noqa: F401
import sys
import threading

import torch

kept = [torch.empty(1 << 20, "cuda") for _ in range(8)]


def churn():
    """Builds and drops what a careless walk would trip over."""

    def descend(depth, **data):
        return descend(depth - 1, cell=lambda: data) if depth else tuple([n] for n in range(50))

    def work():
        for step in range(200):
            shared[step % 37] = descend(step % 20)
            shared.pop(step % 11, None)

    while True:
        thread = threading.Thread(target=work, daemon=True)
        thread.start()
        thread.join()


def start_churning():
    for _ in range(2):
        threading.Thread(target=churn, daemon=True).start()


shared = {}
for line in sys.stdin:
    print(repr(eval(line)), flush=True)
