"""Scores a test set with a language model's head, and runs out of memory on any GPU.

PyTorch's error points at whichever line asked last. The report names the line that holds the
memory:

    mempool run python examples/out_of_memory.py
    mempool peak
"""

import torch
from torch import nn

WIDTH = 1024
VOCABULARY = 65536
TOKENS_PER_BATCH = 4096
BATCHES = 1000


def main() -> None:
    torch.set_grad_enabled(False)
    head = nn.Linear(WIDTH, VOCABULARY, device="cuda")
    predictions = []
    for _ in range(BATCHES):
        hidden = torch.randn(TOKENS_PER_BATCH, WIDTH, device="cuda")
        logits = head(hidden)
        predictions.append(logits.softmax(-1))  # the bug: only argmax is needed
    print(torch.cat([batch.argmax(-1) for batch in predictions]).mode().values.item())


if __name__ == "__main__":
    main()
