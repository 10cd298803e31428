"""An allocation and its free, in a loop: the shim beside cudaMalloc and the other pools."""

from collections.abc import Iterable
from statistics import median
from typing import NamedTuple

from session import (
    BARRIER_UNTRACED,
    GIB,
    MIB,
    Session,
    Settings,
    print_columns,
    require_every_event,
)

KIB = 1 << 10
LARGE = 4 * MIB  # from here up, cudaMalloc maps new pages for every block


class Case(NamedTuple):
    size: int
    batch: int = 1
    threads: int = 1
    kernels: int = 0
    pinned: bool = False

    def __str__(self) -> str:
        units = ((GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB"), (1, "B"))
        size = next(f"{self.size // unit} {name}" for unit, name in units if self.size >= unit)
        notes = (
            self.batch > 1 and f"by {self.batch}",
            self.threads > 1 and f"{self.threads} threads",
            self.kernels > 0 and "kernel",
            self.pinned and "pinned",
        )
        return ", ".join([size, *(note for note in notes if note)])


PAIRS = [Case(size) for size in (256, 64 * KIB, MIB, 4 * MIB, 64 * MIB, GIB)]
BATCHES = [Case(size, batch=16) for size in (256, MIB, 64 * MIB)]
LOADED = [
    Case(256, threads=8),
    Case(LARGE, threads=8),
    Case(LARGE, kernels=1),
    Case(LARGE, threads=8, kernels=1),
]
PINNED = [Case(size, pinned=True) for size in (256, 4 * MIB, 64 * MIB)]

# Column heading -> the allocator's name in allocator.cu.
PEERS = {
    "cudaMalloc": "cudaMalloc",
    "async+sync": "cudaMallocAsync+sync",
    "async": "cudaMallocAsync",
    "CUB": "CUB",
    "RMM": "RMM",
}
SHIMS: dict[str, Settings] = {
    "defaults": {},
    "untraced": {"MEMPOOL_TRACE": "off"},
    "barrier": {"MEMPOOL_FREE": "barrier"},
    "barrier untraced": BARRIER_UNTRACED,
}


def time_rounds(session: Session, column: str) -> dict[str, list[float]]:
    """Microseconds a pair, in each round of each case."""
    allocator = PEERS.get(column, "cudaMalloc")
    shim = SHIMS.get(column)
    cases = PAIRS + BATCHES + LOADED + (PINNED if allocator == "cudaMalloc" else [])
    jobs = [
        ("cudaMallocHost" if c.pinned else allocator, c.size, c.batch, c.threads, c.kernels)
        for c in cases
    ]
    with session.trace_path() as trace:
        answers = session.ask("pairs", jobs, session.environment(shim, trace))
        if shim is not None and "MEMPOOL_TRACE" not in shim:
            with session.surviving(f"the trace of {column}"):
                for kind in ("alloc", "free"):
                    require_every_event(trace, kind, answers[-1]["allocations"])
    return {str(case): answer["us"] for case, answer in zip(cases, answers, strict=True)}


def measure(session: Session) -> None:
    rounds = session.for_each([*PEERS, *SHIMS], lambda column: time_rounds(session, column))
    session.measured["micro_us"] = rounds
    print_columns(
        "Microseconds for an allocation and its free (median round; wall time over all threads)",
        rounds,
        lambda us: f"{median(us):.3f}" if median(us) < 100 else f"{median(us):.0f}",
    )

    def judge(what: str, least: float, ours: str, peers: Iterable[str], cases: list[Case]) -> None:
        def us(column: str, case: Case) -> float:
            return float(median(rounds[column][str(case)]))

        rivals = [peer for peer in peers if peer in rounds]
        if rivals and ours in rounds:
            speedups = [min(us(peer, case) for peer in rivals) / us(ours, case) for case in cases]
            session.judge_speedup(what, least, speedups)

    large = [case for case in PAIRS if case.size >= LARGE]
    small = [case for case in PAIRS if case.size < LARGE]
    judge("pair, defaults: cudaMallocAsync + sync", 2, "defaults", ["async+sync"], PAIRS)
    judge("pair, defaults: cudaMalloc from 4 MiB", 100, "defaults", ["cudaMalloc"], large)
    judge("pair, defaults: cudaMalloc below 4 MiB", 3, "defaults", ["cudaMalloc"], small)
    judge("pair, barrier untraced: fastest peer", 1, "barrier untraced", PEERS, PAIRS)
    judge("batch of 16, barrier untraced: fastest peer", 2, "barrier untraced", PEERS, BATCHES)
    judge("pinned pair, defaults: cudaMallocHost", 500, "defaults", ["cudaMalloc"], PINNED)
