"""Trains a small GPT to continue arithmetic sequences, in batches of varying length.

The run is deterministic and knows nothing of mempool, so these two print the same:

    python examples/train.py
    LD_PRELOAD=build/libmempool.so python examples/train.py && build/mempool stats
"""

import argparse
import os
import random

import torch
from torch import nn
from torch.nn import functional

VOCABULARY = 512
MAX_LENGTH = 512
MAX_STRIDE = 4
HEAD_WIDTH = 64


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.query_key_value = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.projection = nn.Linear(width, width)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        heads = self.query_key_value(x).unflatten(-1, (3, -1, HEAD_WIDTH)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(*heads.unbind(), is_causal=True)
        x = x + self.projection(attended.transpose(1, 2).flatten(2))
        return x + self.feed_forward(x)


class Gpt(nn.Module):
    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        self.token_embedding = nn.Embedding(VOCABULARY, width)
        self.position_embedding = nn.Parameter(torch.zeros(MAX_LENGTH, width))
        self.blocks = nn.Sequential(*(Block(width) for _ in range(layers)))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, VOCABULARY))

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        x = self.token_embedding(tokens) + self.position_embedding[: tokens.shape[1]]
        return self.head(self.blocks(x))


def make_batch(size: int, length: int) -> torch.Tensor:
    """Rows such as 17, 20, 23, ...: each has its own start and stride, and `length` + 1 tokens."""
    starts = torch.randint(VOCABULARY, (size, 1))
    strides = torch.randint(1, MAX_STRIDE + 1, (size, 1))
    return (starts + strides * torch.arange(length + 1)) % VOCABULARY


def train_step(
    model: nn.Module, optimizer: torch.optim.Optimizer, batch: torch.Tensor
) -> torch.Tensor:
    logits = model(batch[:, :-1])
    loss = functional.cross_entropy(logits.flatten(0, 1), batch[:, 1:].flatten())
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss.detach()


def make_deterministic() -> None:
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True)
    torch.manual_seed(0)
    random.seed(0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    args = parser.parse_args()

    make_deterministic()
    model = Gpt(width=256, layers=4).to(args.device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    for step in range(args.steps):
        length = random.randint(16, MAX_LENGTH)
        loss = train_step(model, optimizer, make_batch(args.batch_size, length).to(args.device))
        print(f"step {step:3}  length {length:3}  loss {loss.item():.9f}")

    if args.device != "cpu":
        print(f"peak reserved: {torch.cuda.max_memory_reserved(args.device)} bytes")


if __name__ == "__main__":
    main()
