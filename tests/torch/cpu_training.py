"""Trains a small convolutional network on the CPU, beside a tensor and an array of known sizes."""

import numpy
import torch
from torch import nn

torch.manual_seed(0)
torch.set_num_threads(2)
tensor = torch.zeros(30_000_001, dtype=torch.uint8)  # the tensor
array = numpy.ones(20_000_003, dtype=numpy.uint8)  # the array

model = nn.Sequential(nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 32, 3), nn.Flatten())
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
images = torch.utils.data.DataLoader(
    torch.randn(64, 3, 48, 48), 16, num_workers=2, collate_fn=lambda rows: torch.stack(rows) / 2
)
for batch in images:
    loss = model(batch).square().mean()  # the forward pass
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    print(loss.item().hex())
