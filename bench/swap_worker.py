"""Trains a transformer or a CNN deterministically, for swap.py. Speaks as torch_worker.py does."""

import hashlib
import json
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext
from statistics import median
from typing import Any

import torch
import train
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

EPOCH_STEPS = 25  # each ends with a smaller batch and an evaluation
CLASSES = 100


class Bottleneck(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        inner = width // 4
        self.body = nn.Sequential(
            *convolution(width, inner, 1),
            *convolution(inner, inner, 3),
            *convolution(inner, width, 1),
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.body(x)


def convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> list[nn.Module]:
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return [layer, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]


class Cnn(nn.Module):
    """The stages of ResNet-50."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(*convolution(3, 64, 7, 2))
        self.blocks = nn.Sequential()
        inputs = 64
        for width, depth in ((256, 3), (512, 4), (1024, 6), (2048, 3)):
            self.blocks.append(nn.Sequential(*convolution(inputs, width, 1, 2)))
            self.blocks.extend(Bottleneck(width) for _ in range(depth))
            inputs = width
        self.head = nn.Linear(inputs, CLASSES)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.head(self.blocks(self.stem(images)).mean((2, 3)))


class Recomputed(nn.Module):
    def __init__(self, block: nn.Module) -> None:
        super().__init__()
        self.block = block

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return checkpoint(self.block, x, use_reentrant=False)


def transformer_loss(model: nn.Module, size: int) -> torch.Tensor:
    batch = train.make_batch(size, train.MAX_LENGTH).cuda()
    with torch.autocast("cuda", torch.bfloat16):
        return functional.cross_entropy(model(batch[:, :-1]).flatten(0, 1), batch[:, 1:].flatten())


def cnn_loss(model: nn.Module, size: int) -> torch.Tensor:
    images = torch.randn(size, 3, 224, 224, device="cuda")
    return functional.cross_entropy(model(images), torch.randint(CLASSES, (size,), device="cuda"))


# The model, its loss on a batch of some size, and the usual size.
MODELS: dict[str, tuple[Callable[[], Any], Callable[[nn.Module, int], torch.Tensor], int]] = {
    "transformer": (lambda: train.Gpt(width=1536, layers=12), transformer_loss, 16),
    "CNN": (Cnn, cnn_loss, 96),
}


def run(name: str, way: str, steps: int, untimed_steps: int) -> dict[str, Any]:
    train.make_deterministic()
    torch.utils.deterministic.fill_uninitialized_memory = False
    make_model, loss_of, size = MODELS[name]
    with torch.device("cuda"):
        model = make_model()
    if way == "checkpointing":
        model.blocks = nn.Sequential(*map(Recomputed, model.blocks))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    torch.cuda.reset_peak_memory_stats()
    losses, times = [], []
    for step in range(1, steps + 1):
        ends_epoch = step % EPOCH_STEPS == 0
        start = time.perf_counter()
        on_host = torch.autograd.graph.save_on_cpu(pin_memory=True)
        with on_host if way == "save_on_cpu" else nullcontext():
            loss = loss_of(model, size // 3 if ends_epoch else size)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
        times.append(1e3 * (time.perf_counter() - start))
        if ends_epoch:
            with torch.no_grad():
                losses += [loss_of(model.eval(), size).item() for _ in range(3)]
            model.train()
    result = {"step_ms": median(times[untimed_steps:]), "times_ms": times, "losses": losses}
    result["peak_bytes"] = torch.cuda.max_memory_allocated()
    if steps >= EPOCH_STEPS:
        weights = hashlib.sha1()
        for tensor in model.state_dict().values():
            weights.update(tensor.cpu().numpy())
        result["weights"] = weights.hexdigest()
    return result


def main() -> None:
    for line in sys.stdin:
        call = json.loads(line)
        try:
            answer = run(*call) if call else {}
        except torch.OutOfMemoryError:
            answer = {"out_of_memory": True}
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
