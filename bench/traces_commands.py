"""Every command, on traces of several sizes, shapes and compressions."""

import csv
import os
import subprocess
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from browser import chromium
from session import MIB, BenchError, Session, print_table
from traces_cost import HEADINGS, Cost, cost_of, make_trace

ANALYSES = ["stats", "peak", "added", "spikes", "leaks", "diff", "check", "report"]
EXPORTS = [f"export -f {name}" for name in ("perfetto", "folded", "torch", "events", "lifetimes")]
POOLS = [f"replay --pool {name}" for name in ("fine", "round", "naive", "arena", "off")]
EVERY_WAY = [*ANALYSES, *EXPORTS, "replay", *POOLS, "replay --plan auto", "plan"]
# These run nearly all the code of the others: peak's, diff's and each pool's.
EACH_KIND = ["stats", "added", "spikes", "leaks", "check", "report", *EXPORTS, "replay", "plan"]

COMPRESSORS = {"gzip": ["gzip", "-1c"], "zstd": ["zstd", "-c"], "xz": ["xz", "-0c"]}

# make_trace's name for each, and how many of what at full size.
SHAPES = {
    "devices": (200_000, "events on eight devices"),
    "stacks": (100_000, "stacks"),
    "deep": (2_000, "stacks of 1,024 frames"),
    "live": (1_000_000, "live blocks"),
    "steps": (100_000, "steps and scopes"),
    "failures": (2_000, "failed requests"),
    "summaries": (100, "summaries of 10,000 stacks"),
    "libraries": (30_000, "native libraries"),
    "segments": (25_000, "segments"),
    "crowded": (3_000, "tensors that leave holes in a nearly full device"),
    "long_steps": (40_000, "activations in a step"),
}

# Memory counts as flat if ten times the events take no more than this much more.
FLAT_FACTOR, FLAT_SLACK_BYTES = 1.25, 4 * MIB
# Time counts as linear if ten times the input takes no more than this factor: caches miss more.
LINEAR_FACTOR = 15

AFTER_NEXT_FRAME = "requestAnimationFrame(() => setTimeout(() => arguments[0](performance.now())))"

Costs = dict[str, Cost]


@dataclass
class Column:
    title: str
    costs: Costs


def page_of(session: Session) -> Path:
    return session.scratch / "report.html"


def arguments_of(session: Session, name: str, trace: Path) -> list[object]:
    more: dict[str, list[object]] = {
        "diff": [trace],
        "check": ["--peak", "80G"],
        "report": ["-o", page_of(session)],
        "export": ["-o", os.devnull],
        "replay": ["--tensors"],
    }
    words = name.split()
    return [*words, *more.get(words[0], []), trace]


def costs_on(session: Session, trace: Path, names: Iterable[str]) -> Costs:
    mempool = session.build / "mempool"
    return {name: cost_of([mempool, *arguments_of(session, name, trace)]) for name in names}


def csv_costs(session: Session, trace: Path) -> Costs:
    """The same job as the two kinds of CSV file."""
    mempool, lifetimes, calls = session.build / "mempool", *map(trace.with_suffix, (".1", ".2"))
    cost_of([mempool, "export", "-f", "lifetimes", "-o", lifetimes, trace])
    with lifetimes.open(newline="") as file:
        rows = sorted(
            (int(block[end]), op, block["id"], block["size"])
            for block in csv.DictReader(file)
            for end, op in (("lower", "alloc"), ("upper", "free"))
        )
    with calls.open("w", newline="") as file:
        csv.writer(file).writerows([("op", "id", "bytes"), *(row[1:] for row in rows)])
    return {
        "replay CSV": cost_of([mempool, "replay", calls]),
        "plan CSV": cost_of([mempool, "plan", lifetimes, "-o", os.devnull]),
    }


def print_costs(title: str, columns: list[Column]) -> None:
    names = dict.fromkeys(name for column in columns for name in column.costs)
    blank = [""] * len(HEADINGS)
    rows = [
        [
            name,
            *(
                c
                for one in columns
                for c in (one.costs[name].cells() if name in one.costs else blank)
            ),
        ]
        for name in names
    ]
    titles = "; then ".join(column.title for column in columns)
    print_table(f"{title}: {titles}", [["", *HEADINGS * len(columns)], *rows])


def seconds_to_open(page: Path) -> float:
    """In a new browser, until the frame after all was drawn."""
    with chromium() as browser:
        browser.get(page.as_uri())
        seconds = float(browser.execute_async_script(AFTER_NEXT_FRAME)) / 1000
        if not browser.find_elements("css selector", "#lines td"):
            raise BenchError(f"the report didn't draw: {browser.get_log('browser')}")
    return seconds


def measure_page(session: Session, what: str) -> tuple[int, float]:
    """Of the last report."""
    size, seconds = page_of(session).stat().st_size, seconds_to_open(page_of(session))
    print(f"The report of {what} is {size / 1e6:.2f} MB, and usable after {seconds:.2f} s.")
    return size, seconds


def judge_pages(session: Session, what: str, pages: Iterable[tuple[int, float]]) -> None:
    size, seconds = map(max, zip(*pages, strict=True))
    session.judge(f"{what}: the report's size", "10 MB", f"{size / 1e6:.2f} MB", size < 10e6)
    session.judge(f"{what}: the report is usable after", "2 s", f"{seconds:.2f} s", seconds <= 2)


def judge_highest(session: Session, what: str, most: float, ratios: Mapping[str, float]) -> None:
    name = max(ratios, key=lambda name: ratios[name])
    session.judge(what, f"{most}x", f"{ratios[name]:.2f}x ({name})", ratios[name] <= most)


def against_stats(costs: Costs) -> dict[str, float]:
    """In CPU time, for each trace that is read. Replays and plans have work of their own."""
    return {
        name: cost.cpu_seconds / costs["stats"].cpu_seconds / (2 if name == "diff" else 1)
        for name, cost in costs.items()
        if name in ANALYSES + EXPORTS
    }


def judge_memory(session: Session, what: str, small: Costs, large: Costs) -> None:
    names = [name for name in large if name in ANALYSES]
    worst = max(names, key=lambda name: large[name].memory_bytes - small[name].memory_bytes)
    before, after = small[worst].memory_bytes, large[worst].memory_bytes
    figure = f"{before / MIB:.1f} to {after / MIB:.1f} MiB ({worst})"
    session.judge(what, "flat", figure, after <= FLAT_FACTOR * before + FLAT_SLACK_BYTES)


def measure_sizes(session: Session, events: int) -> None:
    columns, pages = [], []
    for count in (events // 100, events, 10 * events):
        trace = make_trace(session, "training", count)
        costs = costs_on(session, trace, EVERY_WAY) | csv_costs(session, trace)
        columns.append(Column(f"{count:,} events", costs))
        pages.append(measure_page(session, columns[-1].title))
        trace.unlink()
    print_costs("Every command", columns)
    usual, large = columns[1].costs, columns[2].costs
    judge_highest(session, "every analysis and export against stats", 2, against_stats(large))
    judge_memory(session, "memory for ten times the events", usual, large)
    judge_pages(session, "every size", pages)


def measure_compressed(session: Session, events: int) -> None:
    trace = make_trace(session, "training", events)
    columns = [Column("plain", costs_on(session, trace, ["stats"]))]
    for name, command in COMPRESSORS.items():
        packed = trace.with_suffix(f".{name}")
        with packed.open("wb") as file:
            subprocess.run([*command, str(trace)], stdout=file, check=True)
        names = EVERY_WAY if name == "zstd" else ["stats"]
        columns.append(Column(name, costs_on(session, packed, names)))
    print_costs(f"{events:,} events", columns)


def measure_long(session: Session, events: int) -> None:
    """The report's pass includes those of stats, spikes and leaks."""
    columns = []
    for count in (events // 10, events):
        trace = make_trace(session, "training", count)
        columns.append(Column(f"{count:,} events", costs_on(session, trace, ["stats", "report"])))
        trace.unlink()
    print_costs("A long trace", columns)
    short, long = columns
    judge_memory(session, f"memory from {short.title} to {long.title}", short.costs, long.costs)
    judge_pages(session, long.title, [measure_page(session, long.title)])


def measure_shapes(session: Session, divisor: int) -> None:
    slowness, growth, pages = {}, {}, []
    for shape, (full, things) in SHAPES.items():
        columns = []
        for count in (max(full // divisor // 10, 1), max(full // divisor, 10)):
            trace = make_trace(session, shape, count)
            columns.append(Column(f"{count:,}", costs_on(session, trace, EACH_KIND)))
            trace.unlink()
        print_costs(things.capitalize(), columns)
        pages.append(measure_page(session, f"{columns[1].title} {things}"))
        small, large = columns[0].costs, columns[1].costs
        for name, ratio in against_stats(large).items():
            slowness[f"{name}, {shape}"] = ratio
        for name in large.keys() - {"plan"}:  # which spends its effort, or none, at any size
            growth[f"{name}, {shape}"] = large[name].cpu_seconds / small[name].cpu_seconds
    judge_highest(session, "every shape: against stats", 2, slowness)
    judge_highest(session, "every shape: time for ten times as many", LINEAR_FACTOR, growth)
    judge_pages(session, "every shape", pages)
