"""Swapping, beside stock PyTorch, save_on_cpu and activation checkpointing.

The transformer has 12 layers of width 2048 and takes 32 sequences of 512 tokens in bfloat16. The
CNN has the stages of ResNet-50 and takes 96 images. The section needs about 80 GB on the device
and 64 GB on the host.

Savings are counted from the peak of stock PyTorch's tensors, so its cache's slack is none of them.
"""

import shutil
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from session import GIB, MIB, BenchError, Session, print_table
from turns import Process, Variant, started

MODELS = ("transformer", "CNN")
PEERS = ("stock", "checkpointing", "save_on_cpu")
UNSEEN = ("read", "fault")  # MEMPOOL_SWAP_UNSEEN; the first is the default
STEPS = 50  # where results are compared
TIMED_STEPS = 7  # elsewhere
LEARNING_STEPS = 7
WARM_STEPS = 2
SAVED_SHARE = 0.34
MOST_SLOWDOWN = 0.05
BISECTIONS = 8

Result = dict[str, Any]
Key = tuple[str, str]  # a model, and a way to run it
Workers = dict[Key, Process]


@dataclass
class Model:
    name: str
    results: dict[str, Result]
    fails_without_swap: bool = False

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


def prepared(stack: ExitStack, session: Session, variants: Mapping[Key, Variant]) -> Workers:
    """All start side by side, since that takes longer than what is timed."""
    started_ = stack.enter_context(started(session, {str(key): v for key, v in variants.items()}))
    workers = {key: started_[str(key)][0] for key in variants}
    for (name, way), process in workers.items():
        process.send("prepare", name, way)
        if way in (*PEERS, "no swap"):
            process.send("steps", WARM_STEPS)
    for process in workers.values():
        process.receive()
    return workers


def stop(process: Process) -> None:
    """Frees its memory for the next. Its trace lacks only the last moment."""
    process.child.kill()
    process.child.wait()


def timed(process: Process, untimed_steps: int, steps: int = TIMED_STEPS) -> Result:
    result: Result = process.call("steps", untimed_steps + steps)
    if not isinstance(result, dict):
        raise BenchError(f"a worker ran {result}")
    return result | {"step_ms": median(result["times_ms"][untimed_steps:])}


def run_peers(stack: ExitStack, session: Session, models: Mapping[str, Model]) -> Workers:
    """Returns the stock workers, which are going on to their last step."""
    workers = prepared(stack, session, {(m, way): worker(session) for m in models for way in PEERS})
    for process in workers.values():
        process.receive()
    for (name, way), process in workers.items():
        models[name].results[way] = timed(process, 1, 2 if way == "save_on_cpu" else TIMED_STEPS)
    for (_, way), process in workers.items():
        if way == "stock":
            process.send("results_after", STEPS)
        else:
            stop(process)
    return {key: process for key, process in workers.items() if key[1] == "stock"}


def collect(workers: Workers, models: Mapping[str, Model]) -> None:
    for (name, way), process in workers.items():
        models[name].results[way] |= process.receive()
        stop(process)


def timed_part(process: Process) -> Path:
    """Later steps share the GPU with other workers, and are as good as another job."""
    return process.trace.with_suffix(".timed")


def read_trace(session: Session, process: Process, result: Result, flags: list[object]) -> None:
    result["peak_bytes"] = session.mempool_json("stats", process.trace)["peak_held_bytes"]
    result["replay"] = session.mempool_json("replay", timed_part(process), *flags)


def limit_within_slowdown(session: Session, trace: Path, unseen: str, model: Model) -> int:
    """By replay, which is what a user would ask."""
    low, high = model.limit(SAVED_SHARE), model.limit(-2 * MOST_SLOWDOWN)
    for _ in range(BISECTIONS):
        middle = (low + high) // 2
        predicted = session.mempool_json("replay", trace, *swap_flags(unseen, middle))
        if predicted["step_ns"] is None:
            raise BenchError(f"replay can't tell: {predicted['unknown_because']}")
        if predicted["step_ns"] <= (1 + MOST_SLOWDOWN) * predicted["plain_step_ns"]:
            high = middle
        else:
            low = middle
    return high


def time_each(workers: Workers, models: Mapping[str, Model], keep: set[Key]) -> None:
    for (name, way), process in workers.items():
        models[name].results[way] = timed(process, LEARNING_STEPS)
        print(f"The {name}, {way}: {models[name].results[way]['step_ms']:.1f} ms", flush=True)
        shutil.copy(process.trace, timed_part(process))
        if (name, way) not in keep:
            stop(process)


def run_swapping(
    stack: ExitStack, session: Session, models: Mapping[str, Model], stock: Workers
) -> None:
    """What isn't timed runs while the next workers start."""
    flags = {
        (n, f"34%, {u}"): swap_flags(u, m.limit(SAVED_SHARE))
        for n, m in models.items()
        for u in UNSEEN
    }
    variants = {key: worker(session, *words) for key, words in flags.items()}
    for name, model in models.items():
        variants[name, "no swap"] = worker(session, "--limit", model.limit(SAVED_SHARE))
    far = prepared(stack, session, variants)
    collect(stock, models)
    for name, model in models.items():
        process = far.pop((name, "no swap"))
        model.fails_without_swap = not isinstance(process.receive(), dict)
        stop(process)
    compared = {(name, f"34%, {UNSEEN[0]}") for name in models}
    time_each(far, models, keep=compared)

    for key in compared:
        far[key].send("results_after", STEPS)
    searches = [(name, unseen) for name in models for unseen in UNSEEN]
    with ThreadPoolExecutor() as threads:
        limits = threads.map(
            lambda s: limit_within_slowdown(
                session, timed_part(far[s[0], f"34%, {UNSEEN[1]}"]), s[1], models[s[0]]
            ),
            searches,
        )
    near_flags = {
        (n, f"5%, {u}"): swap_flags(u, limit)
        for (n, u), limit in zip(searches, limits, strict=True)
    }
    near = prepared(stack, session, {key: worker(session, *f) for key, f in near_flags.items()})
    collect({key: far[key] for key in compared}, models)
    time_each(near, models, keep=set())

    flags |= near_flags
    with ThreadPoolExecutor() as threads:
        readings = [
            threads.submit(
                read_trace, session, process, models[name].results[way], flags[name, way]
            )
            for (name, way), process in (far | near).items()
        ]
    for reading in readings:
        reading.result()


def replayed_ms(result: Result) -> float:
    """Not a number where replay can't tell."""
    return float(result["replay"]["step_ns"] or "nan") / 1e6


def print_results(model: Model) -> None:
    rows = [["", "peak, MiB", "step, ms", "ms added per GiB", "replay, ms"]]
    for way, result in model.results.items():
        cost = f"{model.ms_per_gib(way):.1f}" if model.saved_gib(way) > 0 else ""
        replayed = f"{replayed_ms(result):.1f}" if "replay" in result else ""
        rows.append(
            [way, f"{result['peak_bytes'] // MIB}", f"{result['step_ms']:.1f}", cost, replayed]
        )
    print_table(f"The {model.name}; swapping is named by its aim and MEMPOOL_SWAP_UNSEEN", rows)


def judge_default(session: Session, model: Model) -> None:
    stock, swapped = model.results["stock"], model.results[f"34%, {UNSEEN[0]}"]
    same = all(swapped[key] == stock[key] for key in ("losses", "weights"))
    what = f"swap, {model.name}: losses and weights over {STEPS} steps"
    session.judge(what, "identical", "identical" if same else "differ", same)
    failed = model.fails_without_swap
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
    errors = [replayed_ms(r) / r["step_ms"] - 1 for r in results]
    figure = " and ".join(f"{error:+.0%}" for error in errors)
    session.judge(
        f"{title}: replay's step", "within 15%", figure, all(abs(e) <= 0.15 for e in errors)
    )


def measure(session: Session) -> None:
    models = {name: Model(name, {}) for name in MODELS}
    session.measured["swap"] = {name: model.results for name, model in models.items()}
    with session.surviving("swapping"), ExitStack() as stack:
        run_swapping(stack, session, models, run_peers(stack, session, models))
    for model in models.values():
        print_results(model)
        with session.surviving(f"judging the {model.name}"):
            judge_default(session, model)
            for unseen in UNSEEN:
                judge_times(session, model, unseen)
