"""Whole programs, unmodified, with and without the shim."""

import os
import shutil
import time
from statistics import median

from session import BenchError, Session, Settings, print_columns

VARIANTS: dict[str, Settings | None] = {"plain": None, "shim": {}}
THRUST_RUNS = 2
STARTS = 500


def measure_thrust(session: Session) -> None:
    us: dict[str, dict[str, list[float]]] = {variant: {} for variant in VARIANTS}
    results = set()
    for _ in range(THRUST_RUNS):
        for variant, shim in VARIANTS.items():
            output = session.output_of([session.build / "examples/sort"], session.environment(shim))
            for keys, result, time_us in map(str.split, output.splitlines()[1:]):
                us[variant].setdefault(f"{keys} keys", []).append(float(time_us))
                results.add((keys, result))
    if len(results) != len(us["plain"]):
        raise BenchError(f"the runs disagree on the result: {sorted(results)}")

    session.measured["thrust_us"] = us
    print_columns("Microseconds for a round of examples/sort.cu", us, lambda t: f"{median(t):.1f}")
    speedups = [median(us["plain"][keys]) / median(us["shim"][keys]) for keys in us["plain"]]
    session.judge_speedup("Thrust sort loop, defaults", 1.5, speedups)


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
