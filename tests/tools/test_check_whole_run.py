"""`check` passes only the whole of the last run, wherever its traces were told to go."""

import os
import time

import pytest
from harness import MEMPOOL, mempool, mempool_json

USES_CUDA = [MEMPOOL, "doctor", "--probe"]
NO_ROOM = '(trap "" XFSZ; ulimit -f 0; "$@")'
CHECK = ["check", "--peak", "1G"]


def record(folder, script, *flags):
    """Runs a shell script in which "$@" is a program that uses CUDA."""
    mempool("run", *flags, "sh", "-c", script, "sh", *USES_CUDA, cwd=folder)


@pytest.mark.parametrize("failure", ["true", NO_ROOM])
@pytest.mark.parametrize(
    ("pattern", "operand"),
    [("t.jsonl", "t.jsonl"), ("t.jsonl", "."), ("r/%p/t.jsonl", "r"), ("r/%p.trace", "r")],
)
def test_an_older_run_does_not_pass_under_any_pattern(pattern, operand, failure, tmp_path):
    record(tmp_path, '"$@"', "--trace", pattern)
    record(tmp_path, failure, "--trace", pattern)
    mempool(*CHECK, "--partial", operand, cwd=tmp_path, status=2)
    time.sleep(0.02)  # file times are coarse
    record(tmp_path, '"$@"', "--trace", pattern)
    mempool(*CHECK, operand, cwd=tmp_path)
    assert not list(tmp_path.rglob(".*"))


def test_a_run_without_a_trace_outdates_only_its_own_file_until_the_sign_is_removed(tmp_path):
    record(tmp_path, '"$@"', "--trace", "a.jsonl")
    record(tmp_path, "true", "--trace", "a.jsonl")
    record(tmp_path, '"$@"', "--trace", "b.jsonl")
    mempool(*CHECK, "b.jsonl", cwd=tmp_path)
    said = mempool(*CHECK, "a.jsonl", cwd=tmp_path, status=2).stderr
    os.remove(tmp_path / said.split("remove ")[1].split()[0])
    mempool(*CHECK, "a.jsonl", cwd=tmp_path)


@pytest.mark.parametrize("pattern", ["r/%q{JOB}.jsonl", "r/%h/%q{JOB}"])
def test_an_older_run_does_not_pass_for_one_whose_file_would_be_new(pattern, tmp_path):
    mempool("run", "--trace", pattern, *USES_CUDA, cwd=tmp_path, JOB=1)
    mempool("run", "--trace", pattern, "true", cwd=tmp_path, JOB=2)
    mempool(*CHECK, "r", cwd=tmp_path, status=2)


def test_a_run_with_tracing_off_does_not_pass_as_an_older_one(tmp_path):
    record(tmp_path, '"$@"')
    record(tmp_path, '"$@"', "--trace", "off")
    mempool(*CHECK, cwd=tmp_path, status=2)


def test_an_empty_trace_counts_though_it_was_the_runs_first(tmp_path):
    record(tmp_path, f'{NO_ROOM}; sleep 0.05; "$@"')
    assert "is empty" in mempool(*CHECK, cwd=tmp_path, status=2).stderr
    mempool(*CHECK, "--partial", cwd=tmp_path)


@pytest.mark.parametrize("flags", [[], ["--trace", "mempool-traces/%p.jsonl"]])
def test_a_process_that_starts_in_another_folder_is_checked(flags, tmp_path):
    (folder := tmp_path / "100%p").mkdir()
    record(folder, '"$@"; mkdir work; cd work; "$@"', *flags)
    assert len(mempool_json(*CHECK, cwd=folder)["run"]["traces"]) == 2


def test_one_file_does_not_pass_for_all_processes_that_asked_for_its_name(tmp_path):
    record(tmp_path, '"$@"; "$@"', "--trace", "t[1].jsonl")
    assert "t[1].old1.jsonl" in mempool(*CHECK, "t[1].jsonl", cwd=tmp_path, status=2).stderr
    mempool(*CHECK, "t[1].jsonl", "t[1].old1.jsonl", cwd=tmp_path)
    mempool(*CHECK, "t[1].jsonl", "--partial", cwd=tmp_path)
    record(tmp_path, '"$@"', "--trace", "t[1].jsonl")
    mempool(*CHECK, "t[1].jsonl", cwd=tmp_path)


def test_a_run_is_not_its_own_baseline(tmp_path):
    record(tmp_path, '"$@"')
    (earlier,) = (tmp_path / "mempool-traces").iterdir()
    record(tmp_path, '"$@"')
    mempool("check", "--baseline", "mempool-traces", cwd=tmp_path, status=2)
    mempool("check", "--baseline", earlier, cwd=tmp_path)
