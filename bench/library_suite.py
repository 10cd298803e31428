"""Runs another library's test suite without the shim and with it, and compares the outcomes.

    python3 bench/library_suite.py --pyargs numba.cuda.tests -k 'not subscribe'

The arguments are pytest's; it needs pytest-xdist and pytest-timeout. Numba's "subscribe" tests take
a share of the whole device as managed memory. PyCUDA's tests are in its source archive: give their
folder, also as --rootdir, and run nothing beside them. Exits 1 if an outcome differs.
"""

import os
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pytest
from session import ROOT, Session, Settings

OUTCOMES = "LIBRARY_SUITE_OUTCOMES"  # the file that this module, as a pytest plugin, appends to
# Every Python of the suite starts with this: numba-cuda needs the name, and NumPy 2.5 lacks it.
SITE_CUSTOMIZE = "import numpy; vars(numpy).setdefault('row_stack', numpy.vstack)"
VARIANTS: dict[str, Settings | None] = {"plain": None, "shim": {"MEMPOOL_LOG": "quiet"}}


@pytest.fixture(scope="class")
def initialize_from_pytest_config(request: Any) -> None:
    """numba-cuda's tests need this, and its wheel lacks the conftest.py that defines it."""
    request.cls._dump_failed_filechecks = False


def pytest_runtest_logreport(report: Any) -> None:
    if "PYTEST_XDIST_WORKER" not in os.environ and (report.when == "call" or not report.passed):
        with open(os.environ[OUTCOMES], "a") as file:
            print(report.outcome, report.nodeid, file=file)


def outcomes_of(session: Session, variant: str) -> dict[str, str]:
    path = session.build / f"suite-{variant}.outcomes"
    path.write_text("")
    env = session.environment(VARIANTS[variant]) | {OUTCOMES: str(path)}
    folders = [
        session.scratch,
        ROOT / "bench",
        session.build / "tests/gpu/python",
        env.get("PYTHONPATH"),
    ]
    env["PYTHONPATH"] = os.pathsep.join(str(folder) for folder in folders if folder)
    workers = max((os.cpu_count() or 1) // len(VARIANTS), 1)
    options = f"-p library_suite -c {os.devnull} -p no:cacheprovider -n {workers} --timeout 120"
    options += " -o consider_namespace_packages=true"
    with (session.build / f"suite-{variant}.log").open("w") as log:
        command = [sys.executable, "-m", "pytest", *options.split(), *sys.argv[1:]]
        subprocess.run(command, env=env, stdout=log, stderr=log)
    outcomes: dict[str, str] = {}
    for outcome, test in (line.split(" ", 1) for line in path.read_text().splitlines()):
        if outcomes.get(test) != "failed":  # a failed subtest or teardown fails its test
            outcomes[test] = outcome
    print(f"{variant}: {dict(Counter(outcomes.values()))}; the log is {log.name}")
    return outcomes


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor() as threads:
        session = Session(ROOT / "build", Path(), Path(scratch))
        Path(scratch, "sitecustomize.py").write_text(SITE_CUSTOMIZE)
        plain, shim = threads.map(lambda variant: outcomes_of(session, variant), VARIANTS)
    differing = sorted(test for test in plain | shim if plain.get(test) != shim.get(test))
    for test in differing:
        print(f"{test}: {plain.get(test, 'not run')} plain, {shim.get(test, 'not run')} with it")
    print(f"{len(differing)} of {len(plain | shim)} outcomes differ")
    return 1 if differing or not plain else 0


if __name__ == "__main__":
    sys.exit(main())
