"""The defaults beside those of an earlier commit, whose shim `make bench-baseline` builds."""

from micro import PAIRS, Case, ask_round
from programs import Variants, speedups_of
from session import BenchError, Session, print_columns
from turns import Processes, Variant, started, take_turns, typical

PROCESSES = 3  # two equal processes differ for life, by more than two builds may
THRUST_RUNS = 5


def time_pair(processes: Processes, case: Case) -> dict[str, float]:
    times = take_turns(processes, case.rounds, lambda c, process: ask_round(c, process, case)["us"])
    return {name: typical([us for turns in group for us in turns]) for name, group in times.items()}


def measure_pairs(session: Session, shims: Variants) -> None:
    program = str(session.build / "bench/pairs")
    variants = {n: Variant(PROCESSES, s, worker=program, interpreter=()) for n, s in shims.items()}
    with started(session, variants) as processes:
        time_pair(processes, PAIRS[0])  # until none is still starting
        us = {str(case): time_pair(processes, case) for case in PAIRS}
    columns = {name: {case: times[name] for case, times in us.items()} for name in shims}
    session.measured["baseline_pair_us"] = columns
    print_columns("Microseconds for an allocation and its free", columns, "{:.3f}".format)
    speedups = [times["baseline"] / times["defaults"] for times in us.values()]
    session.judge_speedup("pair, defaults: the baseline's", 1, speedups)


def measure(session: Session) -> None:
    library = session.build / "bench/baseline/libmempool.so"
    if not library.exists():
        raise BenchError(f"there is no {library}; run `make bench-baseline`")
    shims: Variants = {"baseline": {"LD_PRELOAD": library}, "defaults": {}}
    measure_pairs(session, shims)
    title = "Microseconds for a round of examples/sort.cu under each shim, by keys"
    speedups = speedups_of(session, title, [session.build / "examples/sort"], THRUST_RUNS, shims)
    session.judge_speedup("Thrust sort loop, defaults: the baseline's", 1, speedups)
