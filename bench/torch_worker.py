"""A PyTorch process that waits for its turn. Each line of stdin names a method of Worker and its
arguments, as a JSON list, and gets one line of JSON. The model is the one in examples/train.py."""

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

    def tensor_us(self, runs: int, count: int, recorder_stacks: str | None) -> float:
        """To make a tensor and drop it; under PyTorch's own recorder if given its `stacks`."""
        if recorder_stacks:
            torch.cuda.memory._record_memory_history(stacks=recorder_stacks, max_entries=100_000)
        seconds = median(make_tensors(count, STACK_DEPTH) for _ in range(runs))
        if recorder_stacks:
            torch.cuda.memory._record_memory_history(enabled=None)
        return 1e6 * seconds / count


def make_tensors(count: int, depth: int) -> float:
    if depth:
        return make_tensors(count, depth - 1)
    start = time.perf_counter()
    for _ in range(count):
        torch.empty(TENSOR_FLOATS, device=DEVICE)
    return time.perf_counter() - start


def main() -> None:
    worker = Worker()
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        print(json.dumps(getattr(worker, method)(*arguments)), flush=True)


if __name__ == "__main__":
    main()
