"""Recorded jobs: op,id,bytes CSV files, and what the shim held while one was replayed."""

import csv
import json
import lzma
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from session import BenchError, Session


@dataclass
class Job:
    source: Path
    calls: Path  # as replay.cu reads them
    allocations: int
    peak_live_bytes: int


def read_job(source: Path, calls: Path) -> Job:
    """Also frees what the job never did, so that a second pass starts as the first."""
    live: dict[str, tuple[int, int]] = {}
    lines = []
    allocations = live_bytes = peak_live_bytes = 0
    opener = lzma.open if source.suffix == ".xz" else open
    with opener(source, "rt", encoding="utf-8-sig", newline="") as file:
        for row in csv.DictReader(file):
            if row["op"] == "alloc":
                slot, size = live[row["id"]] = allocations, int(row["bytes"])
                lines.append(f"{slot} {size}\n")
                allocations += 1
                live_bytes += size
                peak_live_bytes = max(peak_live_bytes, live_bytes)
            else:
                slot, size = live.pop(row["id"])
                lines.append(f"{slot} 0\n")
                live_bytes -= size
    calls.write_text("".join(lines + [f"{slot} 0\n" for slot, _ in live.values()]))
    return Job(source, calls, allocations, peak_live_bytes)


@cache
def load_jobs(session: Session) -> dict[str, Job]:
    sources = sorted([*session.traces.glob("*.csv"), *session.traces.glob("*.csv.xz")])
    if not sources:
        raise BenchError(
            f"{session.traces} has no CSV files; name a folder with TRACES or --traces"
        )
    return {
        source.name.split(".csv")[0]: read_job(source, session.scratch / f"{source.name}.calls")
        for source in sources
    }


def holdings(trace: Path, job: Job) -> dict[str, int]:
    """Adds the trace up without the mempool command, which is among the things measured."""
    held = peak_held = allocations = first_pass_bytes = first_pass_held = 0
    with trace.open() as file:
        for line in file:
            allocations += line.startswith('{"ev":"alloc"')
            if line.startswith('{"ev":"release"'):
                held -= json.loads(line)["size"]
            elif line.startswith('{"ev":"acquire"'):
                size = json.loads(line)["size"]
                held += size
                peak_held = max(peak_held, held)
                if allocations < job.allocations:
                    first_pass_bytes += size
                    first_pass_held = peak_held
    return {
        "held_bytes": peak_held,
        "first_pass_held_bytes": first_pass_held,
        "driver_bytes": first_pass_bytes,
    }
