"""Swapping on steps of half a second or more, beside offloading Adam's state by hand.

Three fine-tuning jobs accumulate 8 micro-batches: a Llama of 1.1B parameters, the same under DDP on
one rank, and GPT-2 XL with varying lengths and an optimizer that isn't fused. Swapping gets a
quarter less than stock PyTorch's peak of tensors. The section needs transformers, about 60 GB on
the device and 64 GB on the host.
"""

import time
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from statistics import median
from typing import Any

from session import GIB, BenchError, Session, print_table
from swap import UNSEEN, stop, swap_flags
from turns import Process, Variant, call_all, started

JOBS = ("Llama", "Llama, DDP", "GPT-2, varying")
WORKER = "swap_long_worker.py"
STEPS = 6
TIMED_STEPS = 3  # the last ones
SETTLED_BY = 4
SETTLED_WITHIN = 1.1  # of the timed steps' slowdown
MOST_ERROR = 0.15

Workers = dict[str, Process]  # by the way in which each runs the job


@dataclass
class Run:
    seconds: list[float]
    losses: list[float]
    peak_bytes: int
    replay: dict[str, Any] = field(default_factory=dict)

    def step_seconds(self) -> float:
        return median(self.seconds[-TIMED_STEPS:])

    def slowdowns(self, stock: "Run") -> list[float]:
        """Step by step, since lengths may vary."""
        return [ours / theirs for ours, theirs in zip(self.seconds, stock.seconds, strict=True)]

    def added(self, stock: "Run") -> float:
        return median(self.slowdowns(stock)[-TIMED_STEPS:]) - 1

    def settles_at(self, stock: "Run") -> int:
        most = (1 + self.added(stock)) * SETTLED_WITHIN
        return 1 + max((n for n, s in enumerate(self.slowdowns(stock), 1) if s > most), default=0)


def start(stack: ExitStack, session: Session, flags: Mapping[str, list[object]]) -> Workers:
    """They import PyTorch side by side, and leave the GPU alone until they are prepared."""
    launcher = [session.build / "mempool", "run"]
    variants = {
        way: Variant(1, {}, [*launcher, *its], WORKER) if its else Variant(1, worker=WORKER)
        for way, its in flags.items()
    }
    return {way: group[0] for way, group in stack.enter_context(started(session, variants)).items()}


def run(process: Process, job: str, way: str) -> Run:
    """Says how far it is, since the section takes minutes."""
    print(f"{time.strftime('%X')} {job}, {way}:", end="", flush=True)
    steps = []
    for _ in range(STEPS):
        steps.append(process.call("step", way == "by hand"))
        if not isinstance(steps[-1], dict):
            raise BenchError(f"{job}, {way}: out of memory")
        print(f" {steps[-1]['seconds']:.2f}", end="", flush=True)
    print(" s", flush=True)
    process.finish()
    seconds, losses = ([step[key] for step in steps] for key in ("seconds", "loss"))
    return Run(seconds, losses, steps[-1]["peak_bytes"])


def run_in_turn(job: str, workers: Workers) -> dict[str, Run]:
    print(f"{time.strftime('%X')} {job}: preparing {' and '.join(workers)}", flush=True)
    try:
        call_all({way: [process] for way, process in workers.items()}, "prepare", job)
        return {way: run(process, job, way) for way, process in workers.items()}
    finally:
        for process in workers.values():
            stop(process)  # after a failure, it would keep its memory from the next job


def read_trace(session: Session, process: Process, result: Run, flags: list[object]) -> None:
    result.peak_bytes = session.mempool_json("stats", process.trace)["peak_held_bytes"]
    result.replay = session.mempool_json("replay", process.trace, *flags)


def judge(session: Session, job: str, unseen: str, runs: dict[str, Run]) -> None:
    stock, by_hand, ours = runs["stock"], runs["by hand"], runs[unseen]
    title = f"swap, {job}, unseen={unseen}"
    most, added = by_hand.added(stock) / (2 if unseen == "fault" else 1), ours.added(stock)
    session.judge(f"{title}: a quarter less", f"{most:+.0%}", f"{added:+.0%}", added <= most)
    step = ours.settles_at(stock)
    session.judge(f"{title}: settled", f"by step {SETTLED_BY}", f"step {step}", step <= SETTLED_BY)
    if by_hand.losses == stock.losses:  # or else the job doesn't repeat itself
        same = ours.losses == stock.losses
        session.judge(f"{title}: losses", "identical", "identical" if same else "differ", same)
    predicted_ns = ours.replay.get("step_ns")
    error = predicted_ns and predicted_ns / 1e9 / ours.step_seconds() - 1
    figure = "can't tell" if error is None else f"{error:+.0%}"
    met = error is not None and abs(error) <= MOST_ERROR
    session.judge(f"{title}: replay's step", f"within {MOST_ERROR:.0%}", figure, met)


def report(session: Session, job: str, runs: dict[str, Run]) -> dict[str, object]:
    for unseen in UNSEEN:
        judge(session, job, unseen, runs)
    rows = [["", "peak, GiB", "step, s", "added", "every step, s"]]
    for way, result in runs.items():
        peak, added = f"{result.peak_bytes / GIB:.2f}", f"{result.added(runs['stock']):+.0%}"
        every = " ".join(f"{seconds:.2f}" for seconds in result.seconds)
        rows.append([way, peak, f"{result.step_seconds():.2f}", added, every])
    print_table(f"{job}; swapping is named by MEMPOOL_SWAP_UNSEEN", rows)
    return {way: vars(result) for way, result in runs.items()}


def measure(session: Session) -> None:
    """Only one worker uses the GPU at a time. Others start, and traces are read, meanwhile."""
    with ExitStack() as stack, ThreadPoolExecutor() as readers:
        peers = {job: start(stack, session, {"stock": [], "by hand": []}) for job in JOBS}
        runs: dict[str, dict[str, Run]] = {}
        flags, swappers = {}, {}

        def run_peers(job: str) -> None:
            runs[job] = run_in_turn(job, peers[job])
            limit = runs[job]["stock"].peak_bytes * 3 // 4
            flags[job] = {unseen: swap_flags(unseen, limit) for unseen in UNSEEN}
            swappers[job] = start(stack, session, flags[job])

        def run_swappers(job: str) -> list[Future[None]]:
            runs[job] |= run_in_turn(job, swappers[job])
            return [
                readers.submit(read_trace, session, process, runs[job][way], flags[job][way])
                for way, process in swappers[job].items()
            ]

        def finish(job: str) -> dict[str, object]:
            for future in reading[job]:
                with session.surviving(f"{job}: reading a trace"):
                    future.result()
            return report(session, job, runs[job])

        reading = session.for_each(session.for_each(JOBS, run_peers), run_swappers)
        session.measured["swap-long"] = session.for_each(reading, finish)
