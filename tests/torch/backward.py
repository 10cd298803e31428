"""Runs backward passes, one of which fails, and prints what PyTorch's profiler saw of memory."""

import mempool
import torch
from torch.profiler import profile


class Noisy(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        torch.empty(300_003, dtype=torch.uint8)  # custom backward
        return gradient


weights = torch.ones(100_001, requires_grad=True)
with profile(profile_memory=True) as profiler, mempool.scope("training"):
    loss = Noisy.apply(weights).sin().sum()
    loss.backward()  # backward
print([event.cpu_memory_usage for event in profiler.events()], weights.grad.sum().item())

try:
    loss.backward()
except RuntimeError as error:
    print(str(error).split("(")[0])
