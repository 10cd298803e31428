"""Recorded jobs replayed on the GPU: the time that each allocator takes, and what it holds."""

import json
import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from statistics import geometric_mean
from typing import Any

from jobs import Job, holdings, load_jobs
from session import (
    BARRIER_UNTRACED,
    MIB,
    ROOT,
    BenchError,
    Session,
    Settings,
    print_columns,
    require_every_event,
)

Results = dict[str, dict[str, Any]]  # job -> figure -> value

PASSES = 2
POOLS = ("cudaMallocAsync", "CUB", "RMM")
WAITING_POOLS = ("cudaMallocAsync+sync", "RMM+sync")
SHIMS: dict[str, Settings] = {"defaults": {}, "barrier untraced": BARRIER_UNTRACED}
ARENA: Settings = {"MEMPOOL_POOL": "arena"}
TORCH_ALLOCATORS = {"PyTorch": "", "expandable": "expandable_segments:True"}
LSTM_DRIVER_BYTES = 0.66e9


@cache
def replay_on_peer(session: Session, allocator: str, kernels: int = 0) -> Results:
    jobs = load_jobs(session)
    passes = 1 if allocator == "cudaMalloc" else PASSES  # it keeps nothing for a second pass
    answers = session.ask(
        "replay", [(allocator, passes, kernels, job.calls) for job in jobs.values()]
    )
    return dict(zip(jobs, answers, strict=True))


def replay_one_on_shim(
    session: Session, job: Job, shim: Settings, kernels: int = 0
) -> dict[str, Any]:
    """In a process of its own, since the pool remembers sizes and peaks."""
    with session.trace_path() as trace:
        env = session.environment(shim, trace)
        (answer,) = session.ask("replay", [("cudaMalloc", PASSES, kernels, job.calls)], env)
        if "MEMPOOL_TRACE" in shim or kernels:
            return {"ms": answer["ms"]}
        for kind in ("alloc", "free"):
            require_every_event(trace, kind, PASSES * job.allocations)
        return {"ms": answer["ms"], **holdings(trace, job)}


def replay_on_shim(session: Session, shim: Settings, kernels: int = 0) -> Results:
    return {
        name: replay_one_on_shim(session, job, shim, kernels)
        for name, job in load_jobs(session).items()
    }


def replay_on_torch(session: Session, allocator: str) -> Results:
    jobs = load_jobs(session)
    command = [sys.executable, ROOT / "bench/torch_replay.py", *(j.calls for j in jobs.values())]
    env = session.environment() | {"PYTORCH_CUDA_ALLOC_CONF": TORCH_ALLOCATORS[allocator]}
    held = json.loads(session.output_of(command, env))
    return {name: {"held_bytes": size} for name, size in zip(jobs, held, strict=True)}


def predict(session: Session, pool: str, job: Job) -> Any:
    return session.mempool_json("replay", "--pool", pool, job.source)


def print_times(title: str, results: dict[str, Results]) -> None:
    print_columns(title, results, lambda result: ", ".join(f"{ms:.1f}" for ms in result["ms"]))


def print_results(session: Session, results: dict[str, Results]) -> None:
    jobs = load_jobs(session)

    def columns_with(figure: str) -> dict[str, Results]:
        return {name: c for name, c in results.items() if all(r.get(figure) for r in c.values())}

    print_times("Milliseconds for the first and the second pass", columns_with("ms"))
    ratios = {
        allocator: {
            name: r["held_bytes"] / jobs[name].peak_live_bytes for name, r in column.items()
        }
        for allocator, column in columns_with("held_bytes").items()
    }
    print_columns("Most bytes held, over the live peak", ratios, "{:.3f}".format)


def second_pass_speedups(
    results: dict[str, Results], ours: str, peers: Iterable[str]
) -> list[float]:
    """Over the fastest of the peers, for each job."""
    return [
        min(results[peer][name]["ms"][1] for peer in peers) / result["ms"][1]
        for name, result in results[ours].items()
    ]


def measure_default_pool(session: Session) -> None:
    jobs = load_jobs(session)
    peers = ["cudaMalloc", *WAITING_POOLS, *POOLS]
    results = session.for_each(peers, lambda name: replay_on_peer(session, name))
    results |= session.for_each(SHIMS, lambda name: replay_on_shim(session, SHIMS[name]))
    session.measured["replay"] = results
    print_results(session, results)

    ours = results["defaults"]
    speedups = [results["cudaMalloc"][name]["ms"][0] / ours[name]["ms"][0] for name in jobs]
    session.judge_speedup("each replay, first pass: cudaMalloc", 5, speedups)
    session.judge_speedup("geometric mean of those", 15, [geometric_mean(speedups)])
    for peer in (*WAITING_POOLS, "cudaMallocAsync"):
        speedups = second_pass_speedups(results, "defaults", [peer])
        session.judge_speedup(f"each replay, second pass: {peer}", 2, speedups)
    speedups = second_pass_speedups(results, "barrier untraced", ["RMM"])
    session.judge_speedup("the same, barrier untraced: RMM", 1, speedups)
    session.judge_speedup("geometric mean of those", 1.5, [geometric_mean(speedups)])

    most = max(ours[n]["held_bytes"] / results["cudaMallocAsync"][n]["held_bytes"] for n in jobs)
    session.judge("each replay, held: over cudaMallocAsync", "1.000", f"{most:.3f}", most <= 1)
    judge_tight_limit(session, "defaults", {})
    measure_driver_bytes(session, ours)


def measure_with_kernels(session: Session) -> None:
    peers = [*WAITING_POOLS, *POOLS]
    results = session.for_each(peers, lambda name: replay_on_peer(session, name, 1))
    results |= session.for_each(SHIMS, lambda name: replay_on_shim(session, SHIMS[name], 1))
    session.measured["replay_kernels"] = results
    print_times("The same, with a short kernel on each block", results)
    speedups = second_pass_speedups(results, "barrier untraced", peers)
    session.judge_speedup("with kernels, barrier untraced: fastest peer", 1, speedups)


def measure_driver_bytes(session: Session, ours: Results) -> None:
    lstm = {name: job for name, job in load_jobs(session).items() if name.startswith("lstm_")}
    if not lstm:
        return
    asked = {"defaults, on the GPU": {name: ours[name]["driver_bytes"] for name in lstm}}
    most = max(asked["defaults, on the GPU"].values())
    session.judge(
        "asked of the driver, lstm_*", "0.66 GB", f"{most / 1e9:.2f} GB", most <= LSTM_DRIVER_BYTES
    )
    for pool in ("fine", "round", "naive"):
        asked[pool] = {n: predict(session, pool, job)["driver_bytes"] for n, job in lstm.items()}
    session.measured["driver_bytes"] = asked
    title = "GB asked of the driver in one pass (the last three by `mempool replay`)"
    print_columns(title, asked, lambda size: f"{size / 1e9:.2f}")


def measure_arena(session: Session) -> None:
    jobs = load_jobs(session)
    results = session.for_each(POOLS, lambda name: replay_on_peer(session, name))
    with ThreadPoolExecutor() as threads:  # they aren't timed, and PyTorch is slow to start
        runs = {name: threads.submit(replay_on_torch, session, name) for name in TORCH_ALLOCATORS}
        results |= session.for_each(runs, lambda name: runs[name].result())
    peers = dict(results)
    shims = {"arena": ARENA, "barrier untraced": {**ARENA, **BARRIER_UNTRACED}}
    results |= session.for_each(shims, lambda name: replay_on_shim(session, shims[name]))
    session.measured["arena"] = results
    print_results(session, results)

    held = {name: result["held_bytes"] for name, result in results["arena"].items()}
    for name, job in jobs.items():
        peer_excess = min(peer[name]["held_bytes"] for peer in peers.values()) - job.peak_live_bytes
        most = max(peer_excess / 2, job.peak_live_bytes / 100, 16 * MIB)
        excess = held[name] - job.peak_live_bytes
        what = f"arena, held above live: {name}"
        session.judge(what, f"{most / MIB:.0f} MiB", f"{excess / MIB:.0f} MiB", excess <= most)

    speedups = second_pass_speedups(results, "barrier untraced", [p for p in POOLS if p in peers])
    session.judge_speedup("arena, second pass: fastest peer", 2, [geometric_mean(speedups)])

    judge_tight_limit(session, "arena", ARENA)

    predicted = {n: predict(session, "arena", job)["peak_held_bytes"] for n, job in jobs.items()}
    error = max(abs(predicted[n] / results["arena"][n]["first_pass_held_bytes"] - 1) for n in jobs)
    session.judge("arena, `mempool replay` against the GPU", "1%", f"{error:.2%}", error <= 0.01)


def judge_tight_limit(session: Session, name: str, shim: Settings) -> None:
    jobs = load_jobs(session).values()
    with ThreadPoolExecutor(4) as threads:  # their peaks must fit the device together
        finished = sum(threads.map(lambda job: fits_tight_limit(session, job, shim), jobs))
    what = f"{name}, finish under 1.02 x peak + 32 MiB"
    session.judge(what, f"{len(jobs)} jobs", f"{finished} jobs", finished == len(jobs))


def fits_tight_limit(session: Session, job: Job, shim: Settings) -> bool:
    limit = int(1.02 * job.peak_live_bytes) + 32 * MIB
    try:
        replay_one_on_shim(session, job, {**shim, "MEMPOOL_LIMIT": limit, "MEMPOOL_TRACE": "off"})
    except BenchError as error:
        if "out of memory" not in str(error):
            raise
        return False
    return True
