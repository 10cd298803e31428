"""What a command costs in time and memory."""

import os
import resource
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from session import MIB, BenchError, Session

HEADINGS = ["s", "CPU s", "MiB"]


@dataclass
class Cost:
    seconds: float
    cpu_seconds: float
    memory_bytes: int
    output: str

    def cells(self) -> list[str]:
        return [f"{self.seconds:.2f}", f"{self.cpu_seconds:.2f}", f"{self.memory_bytes / MIB:.1f}"]


def children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def cost_of(command: Sequence[object]) -> Cost:
    """Memory comes from GNU time, since a child of ours would count this process's too."""
    words = [str(word) for word in command]
    with tempfile.NamedTemporaryFile("r") as kibibytes:
        began, cpu_before = time.perf_counter(), children_cpu_seconds()
        done = subprocess.run(
            ["time", "-f", "%M", "-o", kibibytes.name, *words], capture_output=True, text=True
        )
        seconds, cpu_seconds = time.perf_counter() - began, children_cpu_seconds() - cpu_before
        if done.returncode:
            cause = done.stderr[-2000:] or done.stdout[-2000:]
            raise BenchError(f"{' '.join(words)} ended with status {done.returncode}\n{cause}")
        return Cost(seconds, cpu_seconds, int(kibibytes.read()) * 1024, done.stdout)


def make_trace(session: Session, shape: str, count: int, rank: int = 0) -> Path:
    path = session.scratch / f"{shape}.{count}.{rank}.jsonl"
    with path.open("wb") as file:
        command = [str(session.build / "bench/make_trace"), shape, str(count), str(rank)]
        subprocess.run(command, stdout=file, check=True)
        os.fsync(file.fileno())  # or whatever is timed first competes with the write-back
    return path
