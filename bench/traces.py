"""Measures the mempool command on generated traces. Needs no GPU.

Exits 1 if a measurement failed; a missed target is a result, not a failure.
"""

import argparse
import gzip
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from session import GIB, MIB, ROOT, BenchError, Session, print_table
from traces_commands import (
    Column,
    judge_pages,
    measure_compressed,
    measure_long,
    measure_page,
    measure_shapes,
    measure_sizes,
    page_of,
    print_costs,
)
from traces_cost import cost_of, make_trace
from traces_peers import measure_peers
from traces_snapshots import measure_snapshots


def make_ranks(session: Session, ranks: int, events: int) -> Path:
    """Gzipped, to spare the disk. Each has its own start, and all share their events."""
    folder = session.scratch / "ranks"
    folder.mkdir()

    def head_of(rank: int) -> bytes:
        *head, _ = make_trace(session, "training", 0, rank).read_bytes().splitlines(keepends=True)
        return b"".join(head)

    body = gzip.compress(make_trace(session, "training", events).read_bytes()[len(head_of(0)) :], 6)
    for rank in range(ranks):
        (folder / f"{rank}.jsonl.gz").write_bytes(gzip.compress(head_of(rank)) + body)
    return folder


def measure_ranks(session: Session, ranks: int, events: int) -> None:
    folder, mempool = make_ranks(session, ranks, events), session.build / "mempool"
    costs = {name: cost_of([mempool, name, "--json", folder]) for name in ("stats", "leaks")}
    for name, cost in costs.items():
        if len(json.loads(cost.output)["processes"]) != ranks:
            raise BenchError(f"{name} didn't read all {ranks} ranks")
    costs["report"] = cost_of([mempool, "report", "-o", page_of(session), folder])
    print_costs(f"{ranks:,} ranks", [Column(f"{events:,} events each", costs)])
    judge_pages(session, "many ranks", [measure_page(session, f"{ranks:,} ranks")])

    cores, busy = len(os.sched_getaffinity(0)), costs["stats"].cpu_seconds / costs["stats"].seconds
    session.judge("many ranks: cores busy", str(cores), f"{busy:.1f}", busy >= 0.9 * cores)
    most = max(cost.memory_bytes for cost in costs.values())
    session.judge("many ranks: memory", "1 GiB", f"{most / MIB:.0f} MiB", most < GIB)


SECTIONS: dict[str, Callable[[Session, argparse.Namespace], None]] = {
    "sizes": lambda session, args: measure_sizes(session, args.events),
    "compressed": lambda session, args: measure_compressed(session, args.events),
    "peers": lambda session, args: measure_peers(session, 10 * args.events),
    "long": lambda session, args: measure_long(session, 100 * args.events),
    "shapes": lambda session, args: measure_shapes(session, args.shrink),
    "ranks": lambda session, args: measure_ranks(session, args.ranks, args.rank_events),
    "snapshots": lambda session, args: measure_snapshots(session, 500_000_000 // args.shrink),
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"of {', '.join(SECTIONS)}; by default all")
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="what make built")
    parser.add_argument(
        "--events",
        type=int,
        default=100_000,
        help="in the usual trace, 160 bytes each in TMPDIR; peers read 10 times that, and long 100",
    )
    parser.add_argument(
        "--shrink", type=int, default=1, help="divides the size of shapes and snapshots"
    )
    parser.add_argument("--ranks", type=int, default=1024)
    parser.add_argument("--rank-events", type=int, default=2500, help="in each rank's trace")
    args = parser.parse_args()
    if unknown := set(args.sections) - set(SECTIONS):
        parser.error(f"{unknown.pop()} is not a section; use {', '.join(SECTIONS)}")
    return args


def main() -> int:
    args, began = parse_arguments(), time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        session = Session(args.build.resolve(), Path(folder), Path(folder))
        session.for_each(args.sections or SECTIONS, lambda name: SECTIONS[name](session, args))
    rows = [[t.what, t.target, t.figure, "met" if t.met else "MISSED"] for t in session.targets]
    title = f"Targets, after {time.monotonic() - began:.0f} s"
    print_table(title, [["", "target", "measured", ""], *rows])
    return 1 if session.failures else 0


if __name__ == "__main__":
    sys.exit(main())
