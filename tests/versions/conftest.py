"""Each test that takes `torch` runs once for every chosen release. The run ends with the table of
versions for docs/attribution.md: a test's `column` mark says where its outcome goes."""

import os
from collections import defaultdict
from itertools import groupby

import pytest
from versions import wheels
from versions.real_torch import RealTorch

CHOICE = os.environ.get("TEST_TORCH", "")
GROUPS = {"": wheels.USUAL, "all": wheels.RELEASES, "newest": wheels.RELEASES[-1:]}
RELEASES = GROUPS.get(CHOICE, CHOICE.split())
outcomes = defaultdict(lambda: defaultdict(set))  # by release and column


def pytest_configure(config):
    config.addinivalue_line("markers", "column(title): of the table of versions")


@pytest.fixture(scope="session", params=RELEASES)
def torch(request, tmp_path_factory):
    with RealTorch(request.param, tmp_path_factory.mktemp("stubs")) as real:
        yield real


@pytest.fixture(autouse=True)
def empty_gpu(request):
    """The simulated GPU goes on counting the memory of a process that ended by _exit."""
    if "torch" in request.fixturenames:
        usage = request.getfixturevalue("torch").settings["SIMGPU_SHARED"]
        with usage.open("r+b" if usage.exists() else "wb") as file:
            file.write(bytes(usage.stat().st_size))


def pytest_collection_modifyitems(items):
    for item in items:
        if "torch" in item.fixturenames:
            item.add_marker(pytest.mark.timeout(900))  # the first one downloads the wheel


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    column = item.get_closest_marker("column")
    if column and (report.when == "call" or not report.passed):
        reason = report.longrepr[2].removeprefix("Skipped: ") if report.skipped else "FAILS"
        cell = outcomes[item.callspec.params["torch"]][column.args[0]]
        cell.add("yes" if report.passed else reason)
    return report


def pytest_terminal_summary(terminalreporter):
    columns = sorted({column for row in outcomes.values() for column in row}, reverse=True)

    def cells(release):
        return [", ".join(sorted(outcomes[release][column])) for column in columns]

    rows = [["PyTorch", *columns], ["---"] * (len(columns) + 1)]
    for same, releases in groupby((name for name in RELEASES if name in outcomes), cells):
        rows.append([", ".join(releases), *same])
    for row in rows if columns else []:
        terminalreporter.line(f"| {' | '.join(row)} |")
