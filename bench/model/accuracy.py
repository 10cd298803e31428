"""How right the categories, modules, holders and `fit` are on real jobs. The GPU tests compare them
with PyTorch's own figures and record each difference; this shows the worst beside its target."""

import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from xml.etree import ElementTree

from session import ROOT, BenchError, Session, print_columns

TESTS = [f"tests/gpu/test_{name}.py" for name in ("models", "modules", "holders")]
WORKERS = 8

# The most that each recorded figure may be, in percent.
LIMITS = {
    "parameters": 1,
    "gradients": 1,
    "optimizer_state": 1,
    "kv_cache": 1,
    "activations": 5,
    "other": 5,
    "wrong_module": 5,
}
# What is either right or wrong: recorded as 1 or 0.
CHECKS = {
    "fit": "fit: its batch fits, and is within 5% of the largest",
    "layer": "the layer that differs is named, eager and compiled",
    "holders": "holders: the right path first",
}

Figures = dict[str, dict[str, float]]  # by name and job


def read_figures(report: Path) -> tuple[Figures, list[str]]:
    """Also the tests that ended before they had recorded anything."""
    figures: Figures = defaultdict(dict)
    silent = []
    for case in ElementTree.parse(report).iter("testcase"):
        job = case.attrib["name"].rpartition("[")[2].removesuffix("]")
        recorded = [each.attrib for each in case.iter("property")]
        for each in recorded:
            figures[each["name"]][job] = float(each["value"])
        if not recorded:
            silent.append(case.attrib["name"])
    return figures, silent


def judge(session: Session, figures: Figures) -> None:
    errors = {name: figures[name] for name in LIMITS if name in figures}
    print_columns("Percent off PyTorch's figure; other: of the peak", errors, "{:.2f}".format)
    for name, by_job in errors.items():
        job, worst = max(by_job.items(), key=lambda item: item[1])
        figure = f"{worst:.2f}% ({job})"
        session.judge(f"{name}, at worst", f"{LIMITS[name]}%", figure, worst <= LIMITS[name])
    for name, what in CHECKS.items():
        if passes := figures.get(name):
            figure = f"{sum(passes.values()):.0f} of {len(passes)}"
            session.judge(what, "all", figure, all(passes.values()))


def measure(session: Session) -> None:
    report = session.scratch / "accuracy.xml"
    command = [sys.executable, "-m", "pytest", "-q", f"-n{WORKERS}", f"--junitxml={report}"]
    env = session.environment() | {"TEST_BUILD_DIR": str(session.build)}
    subprocess.run([*command, "-o", "junit_family=xunit1", *TESTS], cwd=ROOT, env=env, check=False)
    if not report.exists():
        raise BenchError("pytest did not start; it needs pytest-timeout and pytest-xdist")
    figures, silent = read_figures(report)
    session.measured["accuracy"] = figures
    judge(session, figures)
    if silent:
        raise BenchError(f"these gave no figure: {', '.join(silent)}")
