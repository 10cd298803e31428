"""Trains in about 1.5 GiB, with a smaller batch, an evaluation and a batched solve on the way.
With a second argument it does so under DDP, on one rank."""

import sys

import torch
import train
from digest import print_digest
from torch import distributed

STEPS, DDP = int(sys.argv[1]), len(sys.argv) > 2

train.make_deterministic()
model = train.Gpt(width=512, layers=6).cuda()
if DDP:
    distributed.init_process_group("nccl", store=distributed.HashStore(), rank=0, world_size=1)
    model = torch.nn.parallel.DistributedDataParallel(model)
    idle = torch.ones(8 << 20, device="cuda")
optimizer = torch.optim.AdamW(model.parameters())
for step in range(STEPS):
    ends_epoch = step == 2 * STEPS // 3
    batch = train.make_batch(5 if ends_epoch else 12, train.MAX_LENGTH).cuda()
    print(train.train_step(model, optimizer, batch).item())
    if DDP:
        # On one rank a plain sum does nothing, but this one runs a kernel that writes the tensor.
        distributed.all_reduce(idle, distributed._make_nccl_premul_sum(2.0))
        print(idle.sum().item())
    if ends_epoch:
        with torch.no_grad():
            print(model(batch[:, 1:]).sum().item())
    # cuBLAS gets these matrices through a table of addresses that a kernel makes.
    matrices = torch.randn(2048, 16, 16, device="cuda") + 8 * torch.eye(16, device="cuda")
    print(torch.linalg.solve(matrices, matrices.mT).sum().item())
assert torch.cuda.max_memory_allocated() > 1.25 * (1 << 30)
print_digest("weights", *(weights.numpy(force=True) for weights in model.parameters()))
if DDP:
    distributed.destroy_process_group()
