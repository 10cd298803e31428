"""Epochs of one shape, each with a shorter last batch and an evaluation pass."""

import torch
from convnet import make_batches, make_convnet, train_and_print
from train import make_deterministic

make_deterministic()
model = make_convnet()
for _ in range(3):
    train_and_print(model, make_batches([128] * 60 + [50]))
    with torch.no_grad():
        for images, _ in make_batches([200, 200]):
            print(model(images.cuda()).sum().item().hex())
