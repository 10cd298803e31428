"""Swapping, beside stock PyTorch, save_on_cpu and activation checkpointing.

Savings are counted from the peak of stock PyTorch's tensors, so its cache's slack is none of them.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from session import GIB, MIB, BenchError, Session, print_table
from turns import Process, Variant, call_all, started

MODELS = ("transformer", "CNN")
UNSEEN = ("read", "fault")  # MEMPOOL_SWAP_UNSEEN; the first is the default
STEPS = 50  # where results are compared
TIMED_STEPS = 5  # elsewhere
LEARNING_STEPS = 7
WARM_STEPS = 2
SAVED_SHARE = 0.34
MOST_SLOWDOWN = 0.05
BISECTIONS = 6

Result = dict[str, Any]


@dataclass
class Model:
    name: str
    results: dict[str, Result]

    def saved_gib(self, way: str) -> float:
        return float(self.results["stock"]["peak_bytes"] - self.results[way]["peak_bytes"]) / GIB

    def added_ms(self, way: str) -> float:
        return float(self.results[way]["step_ms"] - self.results["stock"]["step_ms"])

    def ms_per_gib(self, way: str) -> float:
        return self.added_ms(way) / self.saved_gib(way) if self.saved_gib(way) > 0 else float("inf")

    def limit(self, saved_share: float) -> int:
        return int(self.results["stock"]["peak_bytes"] * (1 - saved_share))


def worker(session: Session, *flags: object) -> Variant:
    launcher = [session.build / "mempool", "run", "--replace-torch-allocator", *flags]
    return Variant(1, {} if flags else None, launcher if flags else (), "swap_worker.py")


def swap_flags(unseen: str, limit: int) -> list[object]:
    return ["--swap", "auto", "--swap-unseen", unseen, "--limit", limit]


def run_peers(session: Session) -> list[Model]:
    with started(session, {"": worker(session)}) as processes:
        (process,) = processes[""]
        models = [
            Model(name, {"stock": process.call(name, "stock", STEPS, WARM_STEPS)})
            for name in MODELS
        ]
        for model in models:
            for way in ("checkpointing", "save_on_cpu"):
                model.results[way] = process.call(model.name, way, WARM_STEPS + 3, WARM_STEPS)
    return models


def run_swapped(session: Session, process: Process, model: Model, steps: int) -> Result:
    result: Result = process.call(model.name, "stock", steps, LEARNING_STEPS)
    if "out_of_memory" in result:
        raise BenchError(f"the {model.name} ran out of memory with swapping")
    process.finish()
    result["peak_bytes"] = session.mempool_json("stats", process.trace)["peak_held_bytes"]
    return result


def predict(session: Session, trace: Path, unseen: str, limit: int) -> Any:
    return session.mempool_json("replay", trace, *swap_flags(unseen, limit))


def limit_within_slowdown(session: Session, trace: Path, unseen: str, model: Model) -> int:
    """By replay, which is what a user would ask."""
    low, high = model.limit(SAVED_SHARE), model.limit(-MOST_SLOWDOWN)
    for _ in range(BISECTIONS):
        middle = (low + high) // 2
        predicted = predict(session, trace, unseen, middle)
        if predicted["step_ns"] <= (1 + MOST_SLOWDOWN) * predicted["plain_step_ns"]:
            high = middle
        else:
            low = middle
    return high


def run_far_below_peak(session: Session, models: list[Model]) -> dict[tuple[str, str], int]:
    """Returns the limits for the next runs."""
    variants = {}
    for model in models:
        limit = model.limit(SAVED_SHARE)
        variants[f"{model.name}, off"] = worker(session, "--limit", limit)
        variants |= {f"{model.name}, {u}": worker(session, *swap_flags(u, limit)) for u in UNSEEN}
    limits = {}
    with started(session, variants) as processes:
        for model in models:
            processes[f"{model.name}, off"][0].send(model.name, "stock", WARM_STEPS, 0)
        for model in models:
            model.results["stock"]["without_swap"] = processes[f"{model.name}, off"][0].receive()
        call_all(processes)  # none is still starting
        for model in models:
            for unseen in UNSEEN:
                (process,) = processes[f"{model.name}, {unseen}"]
                steps = STEPS if unseen == UNSEEN[0] else LEARNING_STEPS + TIMED_STEPS
                with session.surviving(f"swapping the {model.name}, {unseen}"):
                    result = run_swapped(session, process, model, steps)
                    model.results[f"34%, {unseen}"] = result
                    trace = process.trace
                    result["replay"] = predict(session, trace, unseen, model.limit(SAVED_SHARE))
                    limits[model.name, unseen] = limit_within_slowdown(
                        session, trace, unseen, model
                    )
    return limits


def run_just_below_peak(
    session: Session, models: list[Model], limits: Mapping[tuple[str, str], int]
) -> None:
    variants = {f"{m}, {u}": worker(session, *swap_flags(u, n)) for (m, u), n in limits.items()}
    with started(session, variants) as processes:
        call_all(processes)
        for model in models:
            for unseen in (u for u in UNSEEN if (model.name, u) in limits):
                (process,) = processes[f"{model.name}, {unseen}"]
                result = run_swapped(session, process, model, LEARNING_STEPS + TIMED_STEPS)
                result["replay"] = predict(
                    session, process.trace, unseen, limits[model.name, unseen]
                )
                model.results[f"5%, {unseen}"] = result


def print_results(model: Model) -> None:
    rows = [["", "peak, MiB", "step, ms", "ms added per GiB", "replay, ms"]]
    for way, result in model.results.items():
        cost = f"{model.ms_per_gib(way):.1f}" if model.saved_gib(way) > 0 else ""
        replayed = f"{result['replay']['step_ns'] / 1e6:.1f}" if "replay" in result else ""
        rows.append(
            [way, f"{result['peak_bytes'] // MIB}", f"{result['step_ms']:.1f}", cost, replayed]
        )
    print_table(f"The {model.name}; swapping is named by its aim and MEMPOOL_SWAP_UNSEEN", rows)


def judge_default(session: Session, model: Model) -> None:
    stock, swapped = model.results["stock"], model.results[f"34%, {UNSEEN[0]}"]
    same = all(swapped.get(key) == stock.get(key) for key in ("losses", "weights"))
    what = f"swap, {model.name}: losses and weights over {STEPS} steps"
    session.judge(what, "identical", "identical" if same else "differ", same)
    failed = "out_of_memory" in stock["without_swap"]
    figure = f"finishes; without swap it {'fails' if failed else 'finishes too'}"
    session.judge(f"swap, {model.name}: 1.5x the limit", "finishes", figure, failed)


def judge_times(session: Session, model: Model, unseen: str) -> None:
    title, far, near = f"swap, {model.name}, unseen={unseen}", f"34%, {unseen}", f"5%, {unseen}"
    most, cost = model.ms_per_gib("save_on_cpu") / 2, model.ms_per_gib(far)
    session.judge(f"{title}: 34% less", f"{most:.1f} ms/GiB", f"{cost:.1f} ms/GiB", cost <= most)

    # What is away at the peak has to go out and come back within one step.
    stock_ms = model.results["stock"]["step_ms"]
    link = model.results[near]["replay"]["link_bytes_per_s"]
    allowed = link * (1 + MOST_SLOWDOWN) * stock_ms / 1e3 / 2 / GIB
    saved, slowdown = model.saved_gib(near), model.added_ms(near) / stock_ms
    figure = f"{saved:.2f} GiB at {slowdown:+.1%}"
    met = saved >= 0.8 * allowed and slowdown <= MOST_SLOWDOWN
    session.judge(f"{title}: saving at +5%", f"80% of {allowed:.2f} GiB", figure, met)

    results = (model.results[way] for way in (far, near))
    errors = [r["replay"]["step_ns"] / 1e6 / r["step_ms"] - 1 for r in results]
    figure = " and ".join(f"{error:+.0%}" for error in errors)
    session.judge(f"{title}: replay's step", "within 15%", figure, max(map(abs, errors)) <= 0.15)


def measure(session: Session) -> None:
    models = run_peers(session)
    session.measured["swap"] = {model.name: model.results for model in models}
    limits = run_far_below_peak(session, models)
    with session.surviving("swapping a little"):
        run_just_below_peak(session, models, limits)
    for model in models:
        print_results(model)
        with session.surviving(f"judging the {model.name}"):
            judge_default(session, model)
            for unseen in UNSEEN:
                judge_times(session, model, unseen)
