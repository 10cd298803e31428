"""Trains a classifier, and keeps every batch's predictions for a report that it never writes.

    mempool run python examples/leak.py && mempool leaks

Without a GPU, add --host to `mempool run`.
"""

import torch
from torch import nn

FEATURES, CLASSES, BATCH_SIZE, STEPS = 128, 1000, 256, 60


def main() -> None:
    torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
    model = nn.Sequential(nn.Linear(FEATURES, 512), nn.ReLU(), nn.Linear(512, CLASSES))
    optimizer = torch.optim.Adam(model.parameters())
    predictions = []
    for _ in range(STEPS):
        logits = model(torch.randn(BATCH_SIZE, FEATURES))
        loss = nn.functional.cross_entropy(logits, torch.randint(CLASSES, (BATCH_SIZE,)))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        predictions.append(logits.detach().softmax(dim=1))  # the leak
    print(f"last loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
