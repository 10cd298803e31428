"""Trains in about 1.5 GiB, with a smaller batch, an evaluation and a batched solve on the way."""

import sys

import torch
import train
from digest import print_digest

STEPS = int(sys.argv[1])

train.make_deterministic()
model = train.Gpt(width=512, layers=6).cuda()
optimizer = torch.optim.AdamW(model.parameters())
for step in range(STEPS):
    ends_epoch = step == 2 * STEPS // 3
    batch = train.make_batch(5 if ends_epoch else 12, train.MAX_LENGTH).cuda()
    print(train.train_step(model, optimizer, batch).item())
    if ends_epoch:
        with torch.no_grad():
            print(model(batch[:, 1:]).sum().item())
    # cuBLAS gets these matrices through a table of addresses that a kernel makes.
    matrices = torch.randn(2048, 16, 16, device="cuda") + 8 * torch.eye(16, device="cuda")
    print(torch.linalg.solve(matrices, matrices.mT).sum().item())
assert torch.cuda.max_memory_allocated() > 1.25 * (1 << 30)
print_digest("weights", *(weights.numpy(force=True) for weights in model.parameters()))
