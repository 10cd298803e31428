"""torch_uneven.py eager|default|reduce-overhead|ddp: a model whose fourth layer is far wider."""

import sys

import torch
from torch import nn

WIDTH = 256


class Layer(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.expand, self.shrink = nn.Linear(WIDTH, inner), nn.Linear(inner, WIDTH)

    def forward(self, x):
        wide = nn.functional.silu(self.expand(self.norm(x)))  # wide
        return x + self.shrink(wide)


class Uneven(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(*(Layer(8192 if i == 3 else 512) for i in range(5)))

    def forward(self, x):
        return self.layers(x).square().mean()


model = Uneven().cuda()
run, mode = model, sys.argv[1]
if mode == "ddp":  # Dynamo then compiles the graph in pieces
    store = torch.distributed.HashStore()
    torch.distributed.init_process_group("nccl", store=store, rank=0, world_size=1)
    run, mode = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=10), "default"
if mode != "eager":
    run = torch.compile(run, mode=mode)
for _ in range(3):
    model.zero_grad()
    run(torch.randn(8192, WIDTH, device="cuda")).backward()
