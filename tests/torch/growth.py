"""Trains a small model, with the habit that its argument names: healthy, graph or cycle."""

import gc
import sys

import torch
from torch import nn

WIDTH, BATCH, STEPS, COLLECT_EVERY = 256, 128, 40, 8


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(3))

    def forward(self, x):
        x = self.layers[0](x).relu()
        x = self.layers[1](x).tanh()
        x = self.layers[2](x)
        x = x.sigmoid()
        return x.square().mean()


def keep_in_cycle(batch):
    record = {"batch": batch.clone()}
    record["self"] = record


def main(habit):
    gc.disable()
    model, batch, total = Model(), torch.randn(BATCH, WIDTH), 0
    optimizer = torch.optim.Adam(model.parameters())
    for step in range(1, STEPS + 1):
        optimizer.zero_grad()
        model(batch).backward()
        optimizer.step()
        validation_loss = model(batch)
        total += validation_loss if habit == "graph" else validation_loss.item()
        if habit == "cycle":
            keep_in_cycle(batch)
        if step % COLLECT_EVERY == 0:
            gc.collect(0)


main(sys.argv[1])
