"""Python stacks are the ones that Python sees. TEST_PYTHONS lists the interpreters to try."""

import json
import os

import pytest
from harness import read_events, run
from origins import PYTHON, SOURCES, TRACE, by_size, marked_line, run_traced

MAX_FRAMES = 1024
PROGRAM = SOURCES / "python_callers.py"


def is_between(interpreter, oldest, newest):
    minor = run([interpreter, "-c", "import sys; print(sys.version_info.minor)"], shim=False).stdout
    return oldest <= int(minor) <= newest


@pytest.fixture(scope="module", params=os.environ.get("TEST_PYTHONS", PYTHON).split())
def interpreter(request):
    return request.param


@pytest.fixture(scope="module")
def is_supported(interpreter):
    return is_between(interpreter, 10, 15)


def spelled(name):
    """As a trace spells a name with bytes that are not UTF-8."""
    return name.replace("\udce9", "\\xe9")


@pytest.mark.parametrize(
    "case",
    ["kinds_of_call", "under_a_tracer", "threads", "generated_code", "odd_names", "very_deep"],
)
def test_frames_are_pythons_own_or_absent(interpreter, is_supported, case, tmp_path):
    done = run_traced([interpreter, PROGRAM, case], tmp_path)
    printed = done.stdout.splitlines()
    notices = [notice["name"] for notice in read_events(tmp_path / TRACE, "notice")]
    assert notices == ([] if is_supported else ["python_lines"])
    assert done.stderr.count("no Python lines") == len(notices)
    origins = by_size(tmp_path / TRACE)
    assert len(printed) == len(origins) > 0
    for size, frames in map(json.loads, printed):
        found = origins[size].python
        if not is_supported:
            assert found == []
            continue
        assert [function for _, function, _ in found[:2]] == ["allocate_and_free", "allocate"]
        expected = [(spelled(file), function, line) for file, function, line in frames]
        assert found[2:] == expected[: MAX_FRAMES - 2]


def test_lines_are_found_without_the_tables_of_a_tracer(interpreter, tmp_path):
    if not is_between(interpreter, 12, 15):
        pytest.skip("before 3.12, a tracer adds no tables to a code object")
    run_traced([interpreter, PROGRAM, "while_a_tracer_is_installed"], tmp_path)
    line = marked_line(PROGRAM, "with half-made tables")
    assert by_size(tmp_path / TRACE)[1].python[1] == (
        str(PROGRAM),
        "while_a_tracer_is_installed",
        line,
    )


def test_threads_on_the_same_lines_share_their_stacks(interpreter, is_supported, tmp_path):
    """In a free-threaded build, each runs its own copy of the bytecode."""
    run_traced([interpreter, PROGRAM, "threads"], tmp_path, MEMPOOL_STACKS="python")
    stacks = {event.get("stack") for event in read_events(tmp_path / TRACE, "alloc")}
    assert len(stacks) == (20 if is_supported else 1)


def test_python_can_exit_while_daemon_threads_allocate(interpreter, tmp_path):
    for _ in range(3):
        done = run_traced([interpreter, PROGRAM, "exit_with_busy_daemons"], tmp_path)
    assert "Fatal" not in done.stderr


@pytest.mark.parametrize(
    ("mode", "has_python", "has_native"),
    [("auto", 1, 1), ("all", 1, 1), ("python", 1, 0), ("native", 0, 1), ("off", 0, 0)],
)
def test_the_option_chooses_the_frames(mode, has_python, has_native, tmp_path):
    run_traced([PYTHON, PROGRAM, "odd_names"], tmp_path, MEMPOOL_STACKS=mode)
    origin = by_size(tmp_path / TRACE)[1]
    assert (bool(origin.python), bool(origin.native)) == (has_python, has_native)
