"""What the benchmark sections share: where things are, how they are run, and the results."""

import json
import os
import subprocess
import tempfile
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
MIB = 1 << 20
GIB = 1 << 30
TIMEOUT_SECONDS = 90

Settings = Mapping[str, object]
BARRIER_UNTRACED: Settings = {"MEMPOOL_FREE": "barrier", "MEMPOOL_TRACE": "off"}


class BenchError(Exception):
    """A measurement that can't be made, or can't be trusted."""


@dataclass
class Target:
    what: str
    target: str
    figure: str
    met: bool


@dataclass(eq=False)
class Session:
    build: Path
    traces: Path
    scratch: Path
    targets: list[Target] = field(default_factory=list)
    measured: dict[str, Any] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)

    def environment(
        self, shim: Settings | None = None, trace: Path | None = None
    ) -> dict[str, str]:
        """Without the shim if `shim` is None; else with it, under those settings."""
        env = {k: v for k, v in os.environ.items() if not k.startswith(("MEMPOOL_", "LD_PRELOAD"))}
        if shim is None:
            return env
        env["LD_PRELOAD"] = str(self.build / "libmempool.so")
        env["MEMPOOL_TRACE"] = str(trace or self.scratch / "%p.jsonl")
        env["MEMPOOL_TRACE_LIMIT"] = "none"  # a summary would cost less than every event does
        return env | {name: str(value) for name, value in shim.items()}

    @contextmanager
    def trace_path(self) -> Iterator[Path]:
        """A place for one trace, which goes afterwards: they can be large."""
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            yield Path(folder, "trace.jsonl")

    def output_of(
        self, command: Sequence[object], env: Mapping[str, str] | None = None, stdin: str = ""
    ) -> str:
        words = [str(word) for word in command]
        done = subprocess.run(
            words,
            input=stdin,
            env=env or self.environment(),
            capture_output=True,
            text=True,
            timeout=TIMEOUT_SECONDS,
        )
        if done.returncode:
            raise BenchError(
                f"{' '.join(words)} ended with status {done.returncode}\n"
                f"{done.stdout[-500:]}{done.stderr[-2000:]}"
            )
        return done.stdout

    def ask(
        self, program: str, jobs: Iterable[Sequence[object]], env: Mapping[str, str] | None = None
    ) -> list[Any]:
        """Runs one of our programs that read a job a line, and answer each with a line of JSON."""
        lines = "".join(" ".join(map(str, job)) + "\n" for job in jobs)
        answers = self.output_of([self.build / "bench" / program], env, lines)
        return [json.loads(line) for line in answers.splitlines()]

    def mempool_json(self, *arguments: object) -> Any:
        return json.loads(self.output_of([self.build / "mempool", *arguments, "--json"]))

    @contextmanager
    def surviving(self, what: str) -> Iterator[None]:
        """Reports a failure and goes on, so that it doesn't cost the other measurements."""
        try:
            yield
        except Exception as error:
            self.failures.append(what)
            cause = error if isinstance(error, BenchError) else traceback.format_exc()
            print(f"{what} failed: {cause}")

    def for_each(self, names: Iterable[str], measure: Callable[[str], Any]) -> dict[str, Any]:
        """The results of those that didn't fail."""
        results = {}
        for name in names:
            with self.surviving(name):
                results[name] = measure(name)
        return results

    def judge(self, what: str, target: str, figure: str, met: bool) -> None:
        self.targets.append(Target(what, target, figure, met))

    def judge_speedup(self, what: str, least: float, speedups: Iterable[float]) -> None:
        """Met if every one of `speedups` reaches `least`."""
        ordered = sorted(speedups)
        figure = f"{ordered[0]:.2f}x" + (f" to {ordered[-1]:.2f}x" if len(ordered) > 1 else "")
        self.judge(what, f"{least:g}x", figure, ordered[0] >= least)


def require_every_event(trace: Path, kind: str, expected: int, *, or_more: bool = False) -> None:
    """A time with the trace on counts only if no event was dropped or summarised."""
    opening = f'{{"ev":"{kind}"'.encode()
    found = 0
    with trace.open("rb") as file:
        while lines := file.read(MIB) + file.readline():
            found += lines.count(opening)
    if found < expected or (found > expected and not or_more):
        raise BenchError(f"the trace has {found} {kind} events, and the program made {expected}")


def print_table(title: str, rows: Sequence[Sequence[str]]) -> None:
    """The first row is the heading."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    print(f"\n{title}")
    for name, *cells in rows:
        aligned = (cell.rjust(width) for cell, width in zip(cells, widths[1:], strict=True))
        print(name.ljust(widths[0]), *aligned, sep="  ")


def print_columns(
    title: str, columns: Mapping[str, Mapping[str, Any]], show: Callable[[Any], str]
) -> None:
    """A table of `columns[heading][row]`, in which a column may lack some rows."""
    names = dict.fromkeys(name for column in columns.values() for name in column)
    rows = [[n, *(show(c[n]) if n in c else "" for c in columns.values())] for n in names]
    print_table(title, [["", *columns], *rows])
