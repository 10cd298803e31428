"""Swapping on steps of half a second or more, beside offloading Adam's state by hand.

Three fine-tuning jobs accumulate 8 micro-batches: a Llama of 1.1B parameters, the same under DDP on
one rank, and GPT-2 XL with varying lengths and an optimizer that isn't fused. Swapping gets a
quarter less than stock PyTorch's peak of tensors. That must also hold its fragmentation and NCCL's
buffers, which offloading by hand has on top of its peak. The section needs transformers, about
70 GB on the device and 100 GB on the host, of which 46 GiB are pinned.
"""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import product
from statistics import median
from typing import Any

from session import GIB, BenchError, Session, print_table
from swap import UNSEEN, stop, swap_flags
from turns import Process, Variant, started

JOBS = ("Llama", "Llama, DDP", "GPT-2, varying")
WORKER = "swap_long_worker.py"
PEERS = ("stock", "by hand")
STEPS = 6
STEPS_BY_HAND = 4  # it has nothing to learn
TIMED_STEPS = 3  # the last ones
SETTLED_BY = 4
SETTLED_WITHIN = 1.1  # of the timed steps' slowdown
MOST_ERROR = 0.15
HANG_SECONDS = 40  # for a step or an exit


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
        return [ours / theirs for ours, theirs in zip(self.seconds, stock.seconds, strict=False)]

    def added(self, stock: "Run") -> float:
        return median(self.slowdowns(stock)[-TIMED_STEPS:]) - 1

    def settles_at(self, stock: "Run") -> int:
        most = (1 + self.added(stock)) * SETTLED_WITHIN
        return 1 + max((n for n, s in enumerate(self.slowdowns(stock), 1) if s > most), default=0)


def start(stack: ExitStack, session: Session, flags: list[object]) -> Process:
    """It imports PyTorch beside the others, and leaves the GPU alone until it is called."""
    launcher = [session.build / "mempool", "run", *flags]
    variant = Variant(1, {}, launcher, WORKER) if flags else Variant(1, worker=WORKER)
    return stack.enter_context(started(session, {"": variant}))[""][0]


def run(process: Process, job: str, way: str) -> Run:
    """Says how far it is, since the section takes minutes."""
    print(f"{time.strftime('%X')} {job}, {way}:", end="", flush=True)
    steps = []
    try:
        process.call("prepare", job)
        process.timeout_seconds = HANG_SECONDS
        for _ in range(STEPS_BY_HAND if way == "by hand" else STEPS):
            steps.append(process.call("step"))
            if not isinstance(steps[-1], dict):
                raise BenchError(f"{job}, {way}: out of memory")
            print(f" {steps[-1]['seconds']:.2f}", end="", flush=True)
    except BenchError:
        stop(process)  # or it would keep its memory from the next
        raise
    print(f" s; {steps[-1]['peak_bytes'] / GIB:.2f} GiB of tensors", flush=True)
    if way in PEERS:
        process.call("release")  # an exit takes seconds
    seconds, losses = ([step[key] for step in steps] for key in ("seconds", "loss"))
    return Run(seconds, losses, steps[-1]["peak_bytes"])


def read_trace(session: Session, process: Process, result: Run, flags: list[object]) -> None:
    result.peak_bytes = session.mempool_json("stats", process.trace)["peak_held_bytes"]
    result.replay = session.mempool_json("replay", process.trace, *flags)


def announce(session: Session, what: str, target: str, figure: str, met: bool) -> None:
    """At once, in case the section is cut off."""
    session.judge(what, target, figure, met)
    print(f"  {what}: {figure} (target: {target}), {'met' if met else 'MISSED'}", flush=True)


def judge_steps(session: Session, job: str, unseen: str, runs: dict[str, Run]) -> None:
    stock, by_hand, ours = runs["stock"], runs["by hand"], runs[unseen]
    title = f"swap, {job}, unseen={unseen}"
    most, added = by_hand.added(stock) / (2 if unseen == "fault" else 1), ours.added(stock)
    announce(session, f"{title}: a quarter less", f"{most:+.1%}", f"{added:+.1%}", added <= most)
    step = ours.settles_at(stock)
    settled = step <= SETTLED_BY
    announce(session, f"{title}: settled", f"by step {SETTLED_BY}", f"step {step}", settled)
    if by_hand.losses == stock.losses[:STEPS_BY_HAND]:
        same = ours.losses == stock.losses
        announce(session, f"{title}: losses", "identical", "identical" if same else "differ", same)
    else:
        losses = {way: result.losses for way, result in runs.items()}
        print(f"  {title}: the job doesn't repeat its own losses: {losses}", flush=True)


def judge_replay(session: Session, job: str, unseen: str, ours: Run) -> None:
    predicted_ns = ours.replay.get("step_ns")
    error = predicted_ns and predicted_ns / 1e9 / ours.step_seconds() - 1
    figure = "can't tell" if error is None else f"{error:+.0%}"
    met = error is not None and abs(error) <= MOST_ERROR
    what = f"swap, {job}, unseen={unseen}: replay's step"
    announce(session, what, f"within {MOST_ERROR:.0%}", figure, met)


def report(job: str, runs: dict[str, Run]) -> dict[str, object]:
    rows = [["", "peak, GiB", "step, s", "added", "every step, s"]]
    for way, result in runs.items():
        peak, added = f"{result.peak_bytes / GIB:.2f}", f"{result.added(runs['stock']):+.0%}"
        every = " ".join(f"{seconds:.2f}" for seconds in result.seconds)
        rows.append([way, peak, f"{result.step_seconds():.2f}", added, every])
    print_table(f"{job}; swapping is named by MEMPOOL_SWAP_UNSEEN", rows)
    return {way: vars(result) for way, result in runs.items()}


def measure(session: Session) -> None:
    """Only one worker uses the GPU at a time. Others start, and traces are read, meanwhile. The
    default runs first, in case the section is cut off."""
    with ExitStack() as stack, ThreadPoolExecutor() as readers:
        workers = {(job, way): start(stack, session, []) for job in JOBS for way in PEERS}
        runs: dict[str, dict[str, Run]] = {}
        flags: dict[tuple[str, str], list[object]] = {}
        readings: dict[tuple[str, str], Future[None]] = {}

        def run_peers(job: str) -> None:
            runs[job] = {way: run(workers[job, way], job, way) for way in PEERS}
            for way in UNSEEN:
                flags[job, way] = swap_flags(way, runs[job]["stock"].peak_bytes * 3 // 4)
                workers[job, way] = start(stack, session, flags[job, way])

        def judge_readings() -> None:
            for (job, way), reading in readings.items():
                with session.surviving(f"{job}, {way}: reading the trace"):
                    reading.result()
                    judge_replay(session, job, way, runs[job][way])
            readings.clear()

        for job in JOBS:
            workers[job, "by hand"].send("pin", job)
        for job in JOBS:
            workers[job, "by hand"].receive()
        session.for_each(JOBS, run_peers)
        for way, job in product(UNSEEN, runs):
            with session.surviving(f"{job}, {way}"):
                result = runs[job][way] = run(workers[job, way], job, way)
                judge_steps(session, job, way, runs[job])
                judge_readings()  # of the run before
                workers[job, way].finish()
                readings[job, way] = readers.submit(
                    read_trace, session, workers[job, way], result, flags[job, way]
                )
            stop(workers[job, way])  # one that failed would keep its memory from the next
        judge_readings()
        session.measured["swap-long"] = {job: report(job, runs[job]) for job in runs}
        for process in workers.values():
            process.child.kill()  # all at once
