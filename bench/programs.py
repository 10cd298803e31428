"""Whole programs, unmodified, with and without the shim."""

import os
import shutil
import sys
import time
from statistics import median

from session import MIB, ROOT, BenchError, Session, Settings, print_columns

Variants = dict[str, Settings | None]
VARIANTS: Variants = {"plain": None, "shim": {}}
THRUST_RUNS = 2
STARTS = 500


def speedups_of(
    session: Session, title: str, command: list[object], runs: int, variants: Variants = VARIANTS
) -> list[float]:
    """How much faster the second variant is than the first, for each size. The program prints a
    heading, then for each size: the size, its result and microseconds."""
    us: dict[str, dict[str, list[float]]] = {variant: {} for variant in variants}
    results = set()
    for _ in range(runs):
        for variant, shim in variants.items():
            output = session.output_of(command, session.environment(shim))
            for size, result, time_us in map(str.split, output.splitlines()[1:]):
                us[variant].setdefault(size, []).append(float(time_us))
                results.add((size, result))
    theirs, ours = us.values()
    if len(results) != len(theirs):
        raise BenchError(f"the runs disagree on the result: {sorted(results)}")

    session.measured[title] = us
    print_columns(title, us, lambda times: f"{median(times):.1f}")
    return [median(theirs[size]) / median(ours[size]) for size in theirs]


def measure_thrust(session: Session) -> None:
    title = "Microseconds for a round of examples/sort.cu, by keys"
    speedups = speedups_of(session, title, [session.build / "examples/sort"], THRUST_RUNS)
    session.judge_speedup("Thrust sort loop, defaults", 1.5, speedups)


def measure_numba(session: Session) -> None:
    title = "Microseconds for an iteration of bench/numba_solver.py, by the grid's side"
    command = [sys.executable, ROOT / "bench/numba_solver.py", 256, 1024, 4096]
    session.judge_speedup("Numba solver, defaults", 1, speedups_of(session, title, command, 1))


def measure_fft_plans(session: Session) -> None:
    command = [sys.executable, ROOT / "bench/fft_plans.py"]
    mib = {
        variant: int(session.output_of(command, session.environment(shim))) / MIB
        for variant, shim in VARIANTS.items()
    }
    session.measured["fft_plans_mib"] = mib
    figure = f"{mib['plain']:.0f} to {mib['shim']:.0f} MiB"
    met = mib["shim"] <= 1.03 * mib["plain"]
    session.judge("a process with cuFFT plans, defaults", "+3%", figure, met)


def measure_startup(session: Session) -> None:
    program = shutil.which("true") or "/bin/true"
    environments = {variant: session.environment(shim) for variant, shim in VARIANTS.items()}
    ms: dict[str, list[float]] = {variant: [] for variant in VARIANTS}
    for _ in range(STARTS):
        for variant, env in environments.items():
            start = time.perf_counter()
            _, status = os.waitpid(os.posix_spawn(program, [program], env), 0)
            ms[variant].append(1e3 * (time.perf_counter() - start))
            if status:
                raise BenchError(f"{program} ended with wait status {status} ({variant})")

    session.measured["startup_ms"] = {variant: median(times) for variant, times in ms.items()}
    columns = {variant: {program: median(times)} for variant, times in ms.items()}
    print_columns(f"Milliseconds from start to exit (median of {STARTS})", columns, "{:.3f}".format)
    added = median(shim - plain for plain, shim in zip(ms["plain"], ms["shim"], strict=True))
    session.judge("start of a process without CUDA", "+0.5 ms", f"{added:+.2f} ms", added < 0.5)
