"""Long-lived processes that take turns on the GPU, to resolve differences of 1%.

The machine drifts, so each turn is compared with the baseline's turns of the same round. Two equal
processes also differ for life, by where their memory landed, so each variant has several, and the
noise is taken from how much they disagree.
"""

import json
import os
import random
import select
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from math import sqrt
from pathlib import Path
from statistics import mean, median, variance
from typing import Any

from session import ROOT, TIMEOUT_SECONDS, BenchError, Session, Settings

CORES_EACH = 2  # for processes that run side by side; one is left for the trace's writer


@dataclass
class Variant:
    processes: int
    shim: Settings | None = None
    launcher: Sequence[object] = ()
    worker: str = "torch_worker.py"
    interpreter: Sequence[str] = (sys.executable,)


class Process:
    """One worker, which answers each line with one of JSON."""

    def __init__(self, session: Session, variant: Variant, trace: Path) -> None:
        self.trace = trace
        self.timeout_seconds: float = TIMEOUT_SECONDS
        self.log = trace.with_suffix(".log")
        env = session.environment(variant.shim, trace)
        if variant.shim is not None:  # waiting for its turn is no pause in the job
            env["MEMPOOL_IDLE"] = "never"
        env["PYTHONPATH"] = f"{ROOT / 'examples'}:{ROOT / 'tools/python'}"
        env |= {"PYTHONHASHSEED": "0", "OMP_NUM_THREADS": "1"}
        env["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"  # read once, and needed for determinism later
        command = [*variant.launcher, *variant.interpreter, ROOT / "bench" / variant.worker]
        with self.log.open("w") as log:
            self.child: Any = subprocess.Popen(
                [str(word) for word in command],
                env=env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
            )

    def send(self, *call: object) -> None:
        self.send_line(json.dumps(call))

    def send_line(self, line: str) -> None:
        with suppress(BrokenPipeError):  # receive says why it ended
            self.child.stdin.write(line.encode() + b"\n")

    def receive(self) -> Any:
        answered, _, _ = select.select([self.child.stdout], [], [], self.timeout_seconds)
        line = self.child.stdout.readline() if answered else b""
        if not line:
            log = self.log.read_text(errors="replace")[-2000:]
            raise BenchError(f"a worker {'ended' if answered else 'hangs'}\n{log}")
        return json.loads(line)

    def call(self, *call: object) -> Any:
        self.send(*call)
        return self.receive()

    def confine_to(self, cores: Sequence[int]) -> None:
        for thread in os.listdir(f"/proc/{self.child.pid}/task"):
            with suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread), cores)

    def finish(self) -> None:
        """Lets it end by itself, so that its trace is whole."""
        self.child.communicate(timeout=self.timeout_seconds)


Processes = Mapping[str, Sequence[Process]]


def each_of(processes: Processes) -> list[Process]:
    return [process for group in processes.values() for process in group]


@contextmanager
def started(session: Session, variants: Mapping[str, Variant]) -> Iterator[Processes]:
    with ExitStack() as stack:

        def start(variant: Variant) -> Process:
            process = Process(session, variant, stack.enter_context(session.trace_path()))
            stack.enter_context(process.child)
            stack.callback(process.child.kill)
            return process

        yield {name: [start(v) for _ in range(v.processes)] for name, v in variants.items()}


def call_all(processes: Processes, *call: object) -> dict[str, list[Any]]:
    """All at once, so only for what isn't timed."""
    for process in each_of(processes):
        process.send(*call)
    return {name: [process.receive() for process in group] for name, group in processes.items()}


Times = dict[str, list[list[float]]]  # variant -> process -> round


def shuffled_rounds(times: Times, rounds: int) -> Iterator[list[tuple[str, int]]]:
    order = [(name, index) for name, group in times.items() for index in range(len(group))]
    shuffler = random.Random(0)
    for _ in range(rounds):
        shuffler.shuffle(order)
        yield order


def take_turns(processes: Processes, rounds: int, turn: Callable[[str, Process], float]) -> Times:
    times: Times = {name: [[] for _ in group] for name, group in processes.items()}
    for order in shuffled_rounds(times, rounds):
        for name, index in order:
            times[name][index].append(turn(name, processes[name][index]))
    return times


def run_side_by_side(processes: Processes, rounds: int, *call: object) -> Times:
    """For work that leaves the GPU mostly idle. A core's speed changes from moment to moment, and
    only many samples average that out; this takes as many at once as there are cores for. The
    cores are dealt out anew in each round, so that no process keeps the better ones."""
    cores = sorted(os.sched_getaffinity(0))
    seats = [cores[i : i + CORES_EACH] for i in range(0, max(len(cores) - 1, 1), CORES_EACH)]
    times: Times = {name: [[] for _ in group] for name, group in processes.items()}
    for order in shuffled_rounds(times, rounds):
        for first in range(0, len(order), len(seats)):
            seated = order[first : first + len(seats)]
            for (name, index), seat in zip(seated, seats, strict=False):
                processes[name][index].confine_to(seat)
            for name, index in seated:
                processes[name][index].send(*call)
            for name, index in seated:
                times[name][index].append(float(processes[name][index].receive()))
    for process in each_of(processes):
        process.confine_to(cores)
    return times


def typical(us: list[float]) -> float:
    """The mean of the middle half. A core has two speeds, by whether its sibling thread is busy,
    and any one quantile flips between them."""
    quarter = len(us) // 4
    return mean(sorted(us)[quarter : len(us) - quarter])


@dataclass
class Difference:
    baseline: float
    added: float
    noise: float  # two standard errors of `added`


def difference(times: Times, variant: str, baseline: str) -> Difference:
    references = [median(turns) for turns in zip(*times[baseline], strict=True)]
    ours, theirs = (
        [median(t - r for t, r in zip(turns, references, strict=True)) for turns in times[name]]
        for name in (variant, baseline)
    )
    error = sqrt(variance(ours) / len(ours) + variance(theirs) / len(theirs))
    return Difference(median(references), mean(ours) - mean(theirs), 2 * error)
