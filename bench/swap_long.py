"""Swapping on steps of half a second or more, beside offloading Adam's state by hand.

Three fine-tuning jobs accumulate 8 micro-batches: a Llama of 1.1B parameters, the same under DDP on
one rank, and GPT-2 XL with varying lengths and an optimizer that isn't fused. Swapping gets a
quarter less than stock PyTorch's peak of tensors. The section needs transformers, about 60 GB on
the device and 64 GB on the host.
"""

from dataclasses import dataclass
from statistics import median

from session import GIB, BenchError, Session, print_table
from swap import UNSEEN, swap_flags
from turns import Variant, started

JOBS = ("Llama", "Llama, DDP", "GPT-2, varying")
STEPS = 10
TIMED_STEPS = 5  # the last ones
SETTLED_BY = 4
SETTLED_WITHIN = 1.1  # of the timed steps' slowdown
MOST_ERROR = 0.15


@dataclass
class Run:
    seconds: list[float]
    losses: list[float]
    peak_bytes: int
    predicted_seconds: float | None = None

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


def run(session: Session, job: str, way: str, flags: list[object]) -> Run:
    launcher = [session.build / "mempool", "run", *flags] if flags else []
    variant = Variant(1, {} if flags else None, launcher, "swap_long_worker.py")
    with started(session, {way: variant}) as processes:
        (process,) = processes[way]
        process.call("prepare", job, way)
        steps = [process.call("step") for _ in range(STEPS)]
        if not all(isinstance(step, dict) for step in steps):
            raise BenchError(f"{job}, {way}: out of memory")
        process.finish()
        result = Run(
            [step["seconds"] for step in steps],
            [step["loss"] for step in steps],
            steps[-1]["peak_bytes"],
        )
        if flags:
            result.peak_bytes = session.mempool_json("stats", process.trace)["peak_held_bytes"]
            predicted_ns = session.mempool_json("replay", process.trace, *flags)["step_ns"]
            result.predicted_seconds = predicted_ns and predicted_ns / 1e9
    return result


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
    error = ours.predicted_seconds and ours.predicted_seconds / ours.step_seconds() - 1
    figure = "can't tell" if error is None else f"{error:+.0%}"
    met = error is not None and abs(error) <= MOST_ERROR
    session.judge(f"{title}: replay's step", f"within {MOST_ERROR:.0%}", figure, met)


def measure_job(session: Session, job: str) -> dict[str, object]:
    runs = {way: run(session, job, way, []) for way in ("stock", "by hand")}
    stock = runs["stock"]
    for unseen in UNSEEN:
        runs[unseen] = run(session, job, unseen, swap_flags(unseen, stock.peak_bytes * 3 // 4))
        judge(session, job, unseen, runs)
    rows = [["", "peak, GiB", "step, s", "added", "every step, s"]]
    for way, result in runs.items():
        peak, added = f"{result.peak_bytes / GIB:.2f}", f"{result.added(stock):+.0%}"
        every = " ".join(f"{seconds:.2f}" for seconds in result.seconds)
        rows.append([way, peak, f"{result.step_seconds():.2f}", added, every])
    print_table(f"{job}; swapping is named by MEMPOOL_SWAP_UNSEEN", rows)
    return {way: vars(result) for way, result in runs.items()}


def measure(session: Session) -> None:
    session.measured["swap-long"] = session.for_each(JOBS, lambda job: measure_job(session, job))
