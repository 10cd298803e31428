"""What tracing adds to making and freeing an array in CuPy and in JAX."""

import os

from array_worker import ARRAYS
from session import Session, require_every_event
from turns import Variant, call_all, difference, each_of, started, take_turns

MOST_US = 1
ROUNDS = 10
CALLS = 50  # in a turn
VARIANTS = {
    "plain": Variant(3, worker="array_worker.py"),
    "defaults": Variant(3, {}, worker="array_worker.py"),
}


def measure_framework(session: Session, framework: str) -> None:
    with started(session, VARIANTS) as processes:
        call_all(processes, framework, CALLS)
        times = take_turns(processes, ROUNDS, lambda _, each: float(each.call(framework, CALLS)))
        for process in each_of(processes):
            process.finish()
        for process in processes["defaults"]:
            made = ROUNDS * CALLS * ARRAYS
            require_every_event(process.trace, "tensor_alloc", made, or_more=True)
    session.measured[f"array_us, {framework}"] = times
    cost = difference(times, "defaults", "plain")
    figure = f"{cost.added:+.2f} us ± {cost.noise:.2f} of {cost.baseline:.2f}"
    print(f"\nAn array in {framework}: {figure}")
    session.judge(f"an array in {framework}", f"+{MOST_US} us", figure, cost.added <= MOST_US)


def measure(session: Session) -> None:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # six processes share the device
    session.for_each(("cupy", "jax"), lambda framework: measure_framework(session, framework))
