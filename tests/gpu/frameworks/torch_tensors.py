"""Trains with cuDNN, cuBLAS, cuFFT, a side stream and a graph, then prints PyTorch's own counts."""

import json

import mempool
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

torch.backends.cudnn.benchmark = True
body = nn.Sequential(nn.Conv2d(3, 64, 3), nn.ReLU(), nn.Conv2d(64, 64, 3), nn.ReLU()).cuda()
head = nn.Sequential(nn.AdaptiveAvgPool2d(4), nn.Flatten(), nn.Linear(1024, 10)).cuda()
optimizer = torch.optim.Adam([*body.parameters(), *head.parameters()])
for _ in range(3):
    with mempool.scope("training"):
        features = body(torch.randn(32, 3, 64, 64, device="cuda"))  # forward
        loss = checkpoint(head, features, use_reentrant=True).square().mean()
        loss.backward()  # backward
    optimizer.step()
    optimizer.zero_grad()

torch.fft.fft(torch.ones(100_003, device="cuda"))
torch.empty(1 << 20, dtype=torch.uint8, pin_memory=True)
torch.ones(1 << 20, device="cuda").record_stream(torch.cuda.Stream())

graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    captured = torch.ones(12_345, device="cuda")  # captured

torch.cuda.set_per_process_memory_fraction(0.1)  # or expandable segments would fill the device
try:
    torch.empty(1 << 40, dtype=torch.uint8, device="cuda")  # too large
except torch.OutOfMemoryError:
    print(json.dumps(torch.cuda.memory_stats() | mempool.totals()._asdict()))
