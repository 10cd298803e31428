"""A small model that uses cuDNN and cuBLAS, and a deterministic way to train it."""

import torch
from digest import print_digest
from torch import nn

CLASSES = 10


def make_convnet():
    return nn.Sequential(
        nn.Conv2d(3, 32, 3),
        nn.BatchNorm2d(32),
        nn.ReLU(),
        nn.Conv2d(32, 32, 3, stride=2),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(32 * 14 * 14, CLASSES),
    ).cuda()


def make_batches(sizes):
    return [(torch.randn(size, 3, 32, 32), torch.randint(CLASSES, (size,))) for size in sizes]


def train_and_print(model, batches):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    for batch in batches:
        images, labels = (part.pin_memory().cuda(non_blocking=True) for part in batch)
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        print(loss.item().hex())
    print_digest("weights", *(weight.numpy(force=True) for weight in model.parameters()))
