"""A PyTorch process that waits for its turn. Each line of stdin names a method of Worker and its
arguments, as a JSON list, and gets one line of JSON. The model is the one in examples/train.py."""

import gc
import json
import sys
import time
from statistics import median
from typing import Any

import torch
import train

DEVICE = torch.device("cuda")
STACK_DEPTH = 12  # about that of a tensor made inside a model
TENSOR_FLOATS = 1024
LABELLED_SHAPE = (4, 128, 512)  # 1 MiB, from which a tensor gets its module and shape
MODULE_DEPTH = 4  # each is three frames


class Worker:
    def __init__(self) -> None:
        self.jobs: dict[str, Any] = {}
        torch.backends.cuda.matmul.allow_tf32 = True

    def prepare(self, job: str, width: int, layers: int, size: int, lengths: list[int]) -> None:
        torch.manual_seed(0)
        with DEVICE:
            model = train.Gpt(width, layers)
            batches = [train.make_batch(size, length) for length in lengths]
        self.jobs[job] = model, torch.optim.AdamW(model.parameters()), batches
        self.step_ms(job)

    def step_ms(self, job: str) -> float:
        """The mean over the job's batches, after one step that wakes the CPU and the GPU."""
        model, optimizer, batches = self.jobs[job]
        train.train_step(model, optimizer, batches[0]).item()
        start = time.perf_counter()
        for batch in batches:
            train.train_step(model, optimizer, batch)
        torch.cuda.synchronize()
        return 1e3 * (time.perf_counter() - start) / len(batches)

    def losses(self, width: int, layers: int, size: int, lengths: list[int]) -> list[float]:
        """Leaves the process in deterministic mode, which is slower."""
        train.make_deterministic()
        self.prepare("losses", width, layers, size, lengths)
        model, optimizer, batches = self.jobs.pop("losses")
        return [train.train_step(model, optimizer, batch).item() for batch in batches]

    def fits(self, width: int, layers: int, size: int, lengths: list[int]) -> bool:
        try:
            self.prepare("trial", width, layers, size, lengths)
            return True
        except RuntimeError as error:
            if "out of memory" not in str(error):
                raise
            return False
        finally:
            self.jobs.pop("trial", None)

    def largest_batch(self, width: int, layers: int, too_large: int, lengths: list[int]) -> int:
        largest = 0
        while too_large - largest > 1:
            gc.collect()
            torch.cuda.empty_cache()
            size = (largest + too_large) // 2
            if self.fits(width, layers, size, lengths):
                largest = size
            else:
                too_large = size
        return largest

    def tensor_us(
        self, runs: int, count: int, recorder_stacks: str | None, labelled: bool
    ) -> float:
        """To make a tensor and drop it; under PyTorch's own recorder if given its `stacks`."""
        if recorder_stacks:
            torch.cuda.memory._record_memory_history(stacks=recorder_stacks, max_entries=100_000)
        make = Nested(MODULE_DEPTH) if labelled else make_tensors
        seconds = median(make(count) for _ in range(runs))
        if recorder_stacks:
            torch.cuda.memory._record_memory_history(enabled=None)
        return 1e6 * seconds / count


def time_empty(count: int, shape: tuple[int, ...]) -> float:
    start = time.perf_counter()
    for _ in range(count):
        torch.empty(shape, device=DEVICE)
    return time.perf_counter() - start


def make_tensors(count: int, depth: int = STACK_DEPTH) -> float:
    return make_tensors(count, depth - 1) if depth > 1 else time_empty(count, (TENSOR_FLOATS,))


class Nested(torch.nn.Module):
    def __init__(self, depth: int) -> None:
        super().__init__()
        self.inner = Nested(depth - 1) if depth > 1 else None

    def forward(self, count: int) -> float:
        return float(self.inner(count)) if self.inner else time_empty(count, LABELLED_SHAPE)


def main() -> None:
    worker = Worker()
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        print(json.dumps(getattr(worker, method)(*arguments)), flush=True)


if __name__ == "__main__":
    main()
