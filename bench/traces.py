"""Measures the analyses beside jq, Python and DuckDB, on generated traces. Needs no GPU.

Exits 1 if a measurement failed; a missed target is a result, not a failure.
"""

import argparse
import gzip
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from browser import chromium
from session import GIB, MIB, ROOT, BenchError, Session, print_table

JQ_PEAK = """
reduce inputs as $e ([0, 0];
  if $e.ev == "tensor_alloc" then (.[0] + $e.size) as $n | [$n, if $n > .[1] then $n else .[1] end]
  elif $e.ev == "tensor_free" then [.[0] - $e.size, .[1]]
  else . end) | .[1]
"""

PYTHON_PEAK = """
import json, sys
def peak_of(lines):
    live = peak = 0
    for event in map(json.loads, lines):
        kind = event["ev"]
        if kind == "tensor_alloc":
            live += event["size"]
            if live > peak:
                peak = live
        elif kind == "tensor_free":
            live -= event["size"]
    return peak
print(peak_of(open(sys.argv[1])))
"""

DUCKDB_PEAK = """
import duckdb, sys
duckdb.execute("set enable_progress_bar = false")
print(duckdb.execute('''
  select max(live) from (
    select sum(if(ev = 'tensor_alloc', size, -size)) over (order by t rows unbounded preceding) live
    from read_ndjson(?, columns = {ev: 'varchar', t: 'bigint', size: 'bigint'})
    where ev in ('tensor_alloc', 'tensor_free'))''', [sys.argv[1]]).fetchone()[0])
"""

AFTER_NEXT_FRAME = "requestAnimationFrame(() => setTimeout(() => arguments[0](performance.now())))"

POLL_SECONDS = 0.005
# Memory counts as flat if ten times the events take no more than this much more.
FLAT_FACTOR, FLAT_SLACK_BYTES = 1.25, 4 * MIB


@dataclass
class Cost:
    seconds: float
    cores: float
    memory_bytes: int
    output: str

    def cells(self) -> list[str]:
        return [f"{self.seconds:.2f}", f"{self.cores:.1f}", f"{self.memory_bytes / MIB:.1f}"]


def resident_peak(pid: int) -> int:
    """From /proc, since the figure that wait4 gives includes this process's own."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return sum(int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM:"))


def cost_of(command: Sequence[object]) -> Cost:
    words = [str(word) for word in command]
    with tempfile.TemporaryFile("w+") as output:
        began, memory_bytes = time.perf_counter(), 0
        child = subprocess.Popen(words, stdout=output, stderr=subprocess.STDOUT)
        while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
            memory_bytes = max(memory_bytes, resident_peak(child.pid))
            time.sleep(POLL_SECONDS)
        seconds = time.perf_counter() - began
        child.returncode = os.waitstatus_to_exitcode(ended[1])
        output.seek(0)
        text = output.read()
    if child.returncode:
        raise BenchError(f"{words[0]} ended with status {child.returncode}\n{text[-2000:]}")
    return Cost(seconds, (ended[2].ru_utime + ended[2].ru_stime) / seconds, memory_bytes, text)


def make_trace(session: Session, events: int, rank: int = 0) -> Path:
    path = session.scratch / f"{events}.{rank}.jsonl"
    with path.open("wb") as file:
        command = [str(session.build / "bench/make_trace"), str(events), str(rank)]
        subprocess.run(command, stdout=file, check=True)
    return path


def analyses(session: Session, trace: Path) -> dict[str, Cost]:
    arguments: dict[str, list[object]] = {
        "stats": ["--json"],
        "peak": [],
        "spikes": [],
        "leaks": [],
        "diff": [trace],
        "check": ["--peak", "80G", "--growth", "1M"],
        "report": ["-o", trace.with_suffix(".html")],
    }
    mempool = session.build / "mempool"
    costs = {name: cost_of([mempool, name, *more, trace]) for name, more in arguments.items()}
    costs["diff"].seconds /= 2  # it reads two traces
    return costs


def compare_with_peers(session: Session, trace: Path, stats: Cost) -> None:
    peers = {
        "jq": cost_of(["jq", "-n", JQ_PEAK, trace]),
        "Python": cost_of([sys.executable, "-c", PYTHON_PEAK, trace]),
        "DuckDB": cost_of([sys.executable, "-c", DUCKDB_PEAK, trace]),
    }
    peak = json.loads(stats.output)["processes"][0]["memory"][0]["tensor"]["peak_bytes"]
    for name, cost in peers.items():
        if int(cost.output) != peak:
            raise BenchError(f"{name} finds a peak of {cost.output.strip()}, and stats {peak}")
    rows = [[name, *cost.cells()] for name, cost in ({"stats": stats} | peers).items()]
    print_table("The same peak, from the larger trace", [["", "s", "cores", "MiB"], *rows])
    fastest = min(peers["jq"].seconds, peers["Python"].seconds)
    session.judge_speedup("stats over the faster of jq and Python", 2, [fastest / stats.seconds])


def seconds_to_open(page: Path) -> float:
    """The median of three, each in a new browser, until the frame after all was drawn."""
    times = []
    for _ in range(3):
        with chromium() as browser:
            browser.get(page.as_uri())
            times.append(float(browser.execute_async_script(AFTER_NEXT_FRAME)) / 1000)
            if not browser.find_elements("css selector", "#lines td"):
                raise BenchError(f"the report didn't draw: {browser.get_log('browser')}")
    return statistics.median(times)


def measure_one_process(session: Session, events: int) -> None:
    small = analyses(session, make_trace(session, events // 10))
    trace = make_trace(session, events)
    large = analyses(session, trace)
    print_table(
        f"{events // 10:,} events, then {events:,} ({trace.stat().st_size / MIB:,.0f} MiB)",
        [["", *["s", "cores", "MiB"] * 2]]
        + [[name, *small[name].cells(), *large[name].cells()] for name in large],
    )
    compare_with_peers(session, trace, large["stats"])
    trace.unlink()

    slowest = max(large, key=lambda name: large[name].seconds)
    ratio = large[slowest].seconds / large["stats"].seconds
    session.judge("every analysis against stats", "2x", f"{ratio:.2f}x ({slowest})", ratio <= 2)
    worst = max(large, key=lambda name: large[name].memory_bytes - small[name].memory_bytes)
    before, after = small[worst].memory_bytes, large[worst].memory_bytes
    session.judge(
        "memory for ten times the events",
        "flat",
        f"{before / MIB:.1f} to {after / MIB:.1f} MiB ({worst})",
        after <= FLAT_FACTOR * before + FLAT_SLACK_BYTES,
    )
    page_bytes = trace.with_suffix(".html").stat().st_size
    session.judge("the report's size", "10 MB", f"{page_bytes / 1e6:.2f} MB", page_bytes < 10e6)
    seconds = seconds_to_open(trace.with_suffix(".html"))
    session.judge("the report is usable after", "2 s", f"{seconds:.2f} s", seconds <= 2)


def make_ranks(session: Session, ranks: int, events: int) -> Path:
    """Gzipped, since they would take 16 GB. Each has its own start, and all share their events."""
    folder = session.scratch / "ranks"
    folder.mkdir()
    *head, _ = make_trace(session, 0).read_bytes().splitlines(keepends=True)
    body = gzip.compress(make_trace(session, events).read_bytes()[len(b"".join(head)) :], 6)
    for rank in range(ranks):
        *head, _ = make_trace(session, 0, rank).read_bytes().splitlines(keepends=True)
        (folder / f"{rank}.jsonl.gz").write_bytes(gzip.compress(b"".join(head)) + body)
    return folder


def measure_ranks(session: Session, ranks: int, events: int) -> None:
    folder = make_ranks(session, ranks, events)
    mempool = session.build / "mempool"
    costs = {name: cost_of([mempool, name, "--json", folder]) for name in ("stats", "leaks")}
    for name, cost in costs.items():
        if len(json.loads(cost.output)["processes"]) != ranks:
            raise BenchError(f"{name} didn't read all {ranks} ranks")
    rows = [[name, *cost.cells()] for name, cost in costs.items()]
    print_table(f"{ranks:,} ranks of {events:,} events", [["", "s", "cores", "MiB"], *rows])
    cores, busy = len(os.sched_getaffinity(0)), min(cost.cores for cost in costs.values())
    session.judge("many ranks: cores busy", str(cores), f"{busy:.1f}", busy >= 0.9 * cores)
    most = max(cost.memory_bytes for cost in costs.values())
    session.judge("many ranks: memory", "1 GiB", f"{most / MIB:.0f} MiB", most < GIB)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="what make built")
    parser.add_argument(
        "--events", type=int, default=10**7, help="in the larger trace, 160 bytes each in TMPDIR"
    )
    parser.add_argument("--ranks", type=int, default=1024, help="0 leaves them out")
    parser.add_argument("--rank-events", type=int, default=10**5, help="in each rank's trace")
    return parser.parse_args()


def main() -> int:
    args = parse_arguments()
    with tempfile.TemporaryDirectory() as folder:
        session = Session(args.build.resolve(), Path(folder), Path(folder))
        with session.surviving("one process"):
            measure_one_process(session, args.events)
        with session.surviving("many ranks"):
            if args.ranks:
                measure_ranks(session, args.ranks, args.rank_events)
    rows = [[t.what, t.target, t.figure, "met" if t.met else "MISSED"] for t in session.targets]
    print_table("Targets", [["", "target", "measured", ""], *rows])
    return 1 if session.failures else 0


if __name__ == "__main__":
    sys.exit(main())
