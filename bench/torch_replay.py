"""Replays files of calls (see replay.cu) on PyTorch's allocator, and prints what each held."""

import json
import sys
from pathlib import Path

import torch


def peak_held_bytes(calls: Path) -> int:
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    tensors = {}
    for slot, size in map(str.split, calls.read_text().splitlines()):
        if int(size):
            tensors[slot] = torch.empty(int(size), dtype=torch.uint8, device="cuda")
        else:
            del tensors[slot]
    return int(torch.cuda.max_memory_reserved())


if __name__ == "__main__":
    torch.cuda.init()
    print(json.dumps([peak_held_bytes(Path(path)) for path in sys.argv[1:]]))
