"""Scores `mempool leaks` on seeded programs with a known truth. Needs no GPU. A missed target is a
result, not a failure."""

import argparse
import json
import subprocess
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from answers import healthy, hidden_set, leaking, second_set, third_set
from answers.job import LEAK, MIB, Job, Setting

Shape = Callable[[Job], None]
RATE_TOLERANCE = 0.1
SETTINGS = [
    Setting(marks, **dict.fromkeys(others, True))
    for marks in (True, False)
    for others in ([], ["threads"], ["phases"], ["summaries"], ["threads", "phases", "summaries"])
]
GROUPS = {
    "First set of shapes": leaking.SHAPES + healthy.SHAPES,
    "Second set of shapes": second_set.SHAPES,
    "Third set of shapes": third_set.SHAPES,
    "Hidden leaks": hidden_set.SHAPES,
}
# What is counted, among which programs, and the range in which its share must lie.
TARGETS = [
    ("leaking programs that get an all-clear", "leaking", ["all-clear"], 0, 0.005),
    ("leaks found, right line first, rate within 10%", "leaking", ["found"], 0.95, 1),
    ("healthy programs that fail", "healthy", ["fails"], 0, 0.01),
    ('healthy programs that get "can\'t tell"', "healthy", ["can't tell"], 0, 0.05),
]


def play(shape: Shape, seed: int, setting: Setting) -> Job:
    job = Job(seed, setting)
    job.alloc(64 * MIB, 1)
    job.other_phase(70)
    shape(job)
    job.other_phase(80)
    return job


def outcome(job: Job, process: dict[str, Any]) -> str:
    if process["verdict"] == "unknown":
        return "can't tell"
    if process["verdict"] != "grows":
        return "all-clear" if job.lost else "passes"
    if not job.lost:
        return "fails"
    first = process["memory"][0]["lines"][0]
    per_step, per_second = job.true_rates()
    if first["number"] != LEAK:
        return "wrong line"
    found = first["bytes_per_step"]
    ratio = found / per_step if found else first["bytes_per_second"] / per_second
    return "found" if abs(ratio - 1) <= RATE_TOLERANCE else "wrong rate"


def score(mempool: Path, shape: Shape, seeds: range, folder: Path) -> Counter[str]:
    """Leaves the traces that were judged wrongly in `folder`."""
    outcomes: Counter[str] = Counter()
    for seed in seeds:
        job = play(shape, seed, SETTINGS[seed % len(SETTINGS)])
        job.save(path := folder / f"{shape.__name__}.{seed}.jsonl")
        answer = subprocess.check_output([mempool, "leaks", "--json", path])
        result = outcome(job, json.loads(answer)["processes"][0])
        outcomes.update([result, "leaking" if job.lost else "healthy"])
        if result in ("found", "passes"):
            path.unlink()
    return outcomes


def print_table(title: str, outcomes: Counter[str]) -> None:
    print(title)
    for what, among, result, least, most in TARGETS:
        count, total = outcomes[f"{among} {result[0]}"], outcomes[f"{among} {among}"]
        met = least <= count / total <= most
        target = f"{least:.0%}" if least else f"under {most:.1%}"
        print(f"  {what:48}{count:5} of {total:<5}{count / total:6.1%}  {target:11}", end="")
        print("met" if met else "MISSED")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--runs", type=int, default=100, help="of each shape")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="a folder for the traces that are judged wrongly")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.runs)
    for title, shapes in GROUPS.items():
        total: Counter[str] = Counter()
        for shape in shapes:
            with tempfile.TemporaryDirectory() as scratch:
                found = score(
                    options.build / "mempool", shape, seeds, options.keep or Path(scratch)
                )
            among = "leaking" if found["leaking"] else "healthy"
            total.update({f"{among} {result}": count for result, count in found.items()})
            del found["leaking"], found["healthy"]
            print(f"{shape.__name__:40}", ", ".join(f"{n} {what}" for what, n in found.items()))
        print_table(title, total)


if __name__ == "__main__":
    main()
