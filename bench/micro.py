"""An allocation and its free, in a loop: the shim beside cudaMalloc and the other pools."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from session import (
    BARRIER_UNTRACED,
    GIB,
    MIB,
    Session,
    Settings,
    print_columns,
    require_every_event,
)
from turns import Process, Processes, Variant, started, take_turns, typical

KIB = 1 << 10
LARGE = 4 * MIB  # from here up, cudaMalloc maps new pages for every block
SUSTAINED_SECONDS = 0.15  # too long for the trace's ring to hide a slow writer


class Case(NamedTuple):
    size: int
    batch: int = 1
    threads: int = 1
    kernels: int = 0
    pinned: bool = False
    many_sites: bool = False
    # Many short rounds, since a core's speed can change by a third from one moment to the next.
    rounds: int = 24
    seconds: float = 0.0025

    def __str__(self) -> str:
        units = ((GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB"), (1, "B"))
        size = next(f"{self.size // unit} {name}" for unit, name in units if self.size >= unit)
        notes = (
            self.batch > 1 and f"by {self.batch}",
            self.threads > 1 and f"{self.threads} threads",
            self.kernels > 0 and "kernel",
            self.pinned and "pinned",
            self.many_sites and "100 call sites",
            self.seconds == SUSTAINED_SECONDS and "sustained",
        )
        return ", ".join([size, *(note for note in notes if note)])


PAIRS = [Case(size) for size in (256, 64 * KIB, MIB, 4 * MIB, 64 * MIB, GIB)]
PAIRS += [Case(LARGE, rounds=2, seconds=SUSTAINED_SECONDS)]
BATCHES = [Case(size, batch=16) for size in (256, MIB, 64 * MIB)]
LOADED = [
    Case(256, threads=8),
    Case(LARGE, threads=8),
    Case(LARGE, kernels=1),
    Case(LARGE, threads=8, kernels=1),
]
SITES = [Case(LARGE, many_sites=True)]
PINNED = [Case(size, pinned=True, rounds=12) for size in (256, 4 * MIB, 64 * MIB)]

# Column heading -> the allocator's name in allocator.cu.
PEERS = {
    "cudaMalloc": "cudaMalloc",
    "async+sync": "cudaMallocAsync+sync",
    "async": "cudaMallocAsync",
    "CUB": "CUB",
    "RMM+sync": "RMM+sync",
    "RMM": "RMM",
}
SHIMS: dict[str, Settings] = {
    "defaults": {},
    "untraced": {"MEMPOOL_TRACE": "off"},
    "fine": {"MEMPOOL_POOL": "fine"},
    "barrier": {"MEMPOOL_FREE": "barrier"},
    "barrier untraced": BARRIER_UNTRACED,
}


def ask_round(column: str, process: Process, case: Case) -> Any:
    allocator = "cudaMallocHost" if case.pinned else PEERS.get(column, "cudaMalloc")
    allocator += "@100" if case.many_sites else ""
    words = allocator, case.size, case.batch, case.threads, case.kernels, case.seconds
    process.send_line(" ".join(map(str, words)))
    return process.receive()


def time_case(processes: Processes, case: Case) -> dict[str, list[float]]:
    """Microseconds a pair, for each column in each round."""
    if case.pinned or case.many_sites:
        processes = {column: processes[column] for column in ("cudaMalloc", *SHIMS)}
    times = take_turns(processes, case.rounds, lambda c, process: ask_round(c, process, case)["us"])
    return {column: us for column, (us,) in times.items()}


def require_whole_traces(processes: Processes) -> None:
    for column, shim in SHIMS.items():
        if "MEMPOOL_TRACE" not in shim:
            (process,) = processes[column]
            allocations = ask_round(column, process, PAIRS[0])["allocations"]
            process.finish()
            for kind in ("alloc", "free"):
                require_every_event(process.trace, kind, allocations)


def time_all(session: Session) -> dict[str, dict[str, list[float]]]:
    program = str(session.build / "bench/pairs")
    variants = {c: Variant(1, SHIMS.get(c), worker=program, interpreter=()) for c in PEERS | SHIMS}
    rounds: dict[str, dict[str, list[float]]] = {column: {} for column in variants}
    with started(session, variants) as processes:
        for column, (process,) in processes.items():  # until none is still starting
            ask_round(column, process, PAIRS[0])
        for case in PAIRS + BATCHES + LOADED + SITES + PINNED:
            for column, us in time_case(processes, case).items():
                rounds[column][str(case)] = us
        with session.surviving("the check that every event was written"):
            require_whole_traces(processes)
    return rounds


def measure(session: Session) -> None:
    rounds = session.measured["micro_us"] = time_all(session)
    print_columns(
        "Microseconds for an allocation and its free (wall time over all threads)",
        rounds,
        lambda us: f"{typical(us):.3f}" if typical(us) < 100 else f"{typical(us):.0f}",
    )

    def us(column: str, case: Case) -> float:
        return typical(rounds[column][str(case)])

    def judge(what: str, least: float, ours: str, peers: Iterable[str], cases: list[Case]) -> None:
        speedups = [min(us(peer, case) for peer in peers) / us(ours, case) for case in cases]
        session.judge_speedup(what, least, speedups)

    large = [case for case in PAIRS if case.size >= LARGE]
    small = [case for case in PAIRS if case.size < LARGE]
    judge("pair, defaults: cudaMallocAsync + sync", 2, "defaults", ["async+sync"], PAIRS)
    judge("pair, defaults: cudaMalloc from 4 MiB", 100, "defaults", ["cudaMalloc"], large)
    judge("pair, defaults: cudaMalloc below 4 MiB", 3, "defaults", ["cudaMalloc"], small)
    judge("pair, barrier untraced: fastest peer", 1, "barrier untraced", PEERS, PAIRS)
    judge("batch of 16, barrier untraced: fastest peer", 2, "barrier untraced", PEERS, BATCHES)
    slowdown = max(
        us(column, Case(size, threads=8)) / us(column, Case(size))
        for column in ("barrier", "barrier untraced")
        for size in (256, LARGE)
    )
    session.judge("pair, barrier: 8 threads over one", "2x", f"{slowdown:.2f}x", slowdown <= 2)
    judge("pinned pair, defaults: cudaMallocHost", 500, "defaults", ["cudaMalloc"], PINNED)
