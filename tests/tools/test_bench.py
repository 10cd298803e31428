"""The benchmarks' own checks and arithmetic, which decide what counts as met."""

import json
import random
import sys
from contextlib import nullcontext
from unittest.mock import Mock

import pytest
from harness import ROOT

sys.path.append(str(ROOT / "bench"))
import baseline  # noqa: E402
import jobs  # noqa: E402
import session  # noqa: E402
import swap_long  # noqa: E402
import turns  # noqa: E402
from model import accuracy  # noqa: E402

MIB = 1 << 20


def write_trace(path, *events):
    lines = ({"ev": kind, "addr": addr, "size": size} for kind, addr, size in events)
    path.write_text("".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines))
    return path


def test_a_trace_that_lacks_one_event_is_refused(tmp_path):
    trace = write_trace(tmp_path / "trace", *[("alloc", 1, 1), ("tensor_alloc", 1, 1)] * 30_000)
    session.require_every_event(trace, "alloc", 30_000)
    with pytest.raises(session.BenchError, match="has 30000 alloc events"):
        session.require_every_event(trace, "alloc", 30_001)


def test_a_job_ends_with_everything_freed(tmp_path):
    source = tmp_path / "job.csv"
    source.write_text("op,id,bytes\nalloc,7,100\nalloc,9,50\nfree,7,100\nalloc,3,60\n")
    job = jobs.read_job(source, tmp_path / "calls")
    assert (job.allocations, job.peak_live_bytes) == (3, 150)
    assert job.calls.read_text() == "0 100\n1 50\n0 0\n2 60\n1 0\n2 0\n"


def test_the_first_pass_is_counted_apart(tmp_path):
    events = [("acquire", 1, 300 * MIB), ("alloc", 1, 1), ("free", 1, 1), ("release", 1, 300 * MIB)]
    events += [("acquire", 2, 400 * MIB), ("alloc", 2, 1)]
    job = jobs.Job(tmp_path, tmp_path, allocations=1, peak_live_bytes=1)
    held = jobs.holdings(write_trace(tmp_path / "trace", *events), job)
    assert (held["first_pass_held_bytes"], held["held_bytes"]) == (300 * MIB, 400 * MIB)


def test_taking_turns_finds_one_percent_under_a_larger_drift():
    noise = random.Random(1)
    drift = [noise.uniform(90, 110) for _ in range(20)]
    times = {
        name: [[ms + added + noise.gauss(0, 0.3) for ms in drift] for _ in range(4)]
        for name, added in (("plain", 0), ("shim", 1))
    }
    found = turns.difference(times, "shim", "plain")
    assert found.added == pytest.approx(1, abs=0.2)
    assert 0 < found.noise < 0.3


def test_accuracy_is_judged_by_the_worst_job(tmp_path):
    def case(name, **figures):
        rows = "".join(f'<property name="{k}" value="{v}"/>' for k, v in figures.items())
        return f'<testcase name="{name}"><properties>{rows}</properties></testcase>'

    cases = case("t[a]", gradients=0.1, other=4, fit=1) + case("t[b]", gradients=1.5, fit=0)
    (tmp_path / "r.xml").write_text(f"<testsuite>{cases}{case('t[c]')}</testsuite>")
    figures, silent = accuracy.read_figures(tmp_path / "r.xml")
    results = session.Session(tmp_path, tmp_path, tmp_path)
    accuracy.judge(results, figures)
    found = [(target.figure, target.met) for target in results.targets]
    assert found == [("1.50% (b)", False), ("4.00% (a)", True), ("1 of 2", False)]
    assert silent == ["t[c]"]


def test_the_baseline_is_timed_under_its_own_shim(tmp_path):
    """The programs take 3 µs under the baseline's shim, and their own time under the other."""
    time = "case $LD_PRELOAD in */baseline/libmempool.so) us=3 ;; *) us={} ;; esac"
    for name, script in {
        "bench/baseline/libmempool.so": "",
        "bench/pairs": time.format(2) + '\nwhile read -r _; do echo "{\\"us\\": $us}"; done',
        "examples/sort": time.format(4) + "\necho heading; echo 10 42 $us",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    results = session.Session(tmp_path, tmp_path, tmp_path)
    baseline.measure(results)
    found = [(target.figure, target.met) for target in results.targets]
    assert found == [("1.50x to 1.50x", True), ("0.75x", False)]


def test_a_failed_measurement_costs_no_other(tmp_path):
    results = session.Session(tmp_path, tmp_path, tmp_path)
    assert results.for_each(["1", "one", "3"], int) == {"1": 1, "3": 3}
    assert results.failures == ["one"]


@pytest.mark.parametrize("is_cut_off", [False, True])
def test_long_swapping_gives_each_verdict_as_it_goes(is_cut_off, tmp_path, monkeypatch, capsys):
    """The first job's exit hangs, and the last run may never start."""
    swapping = []

    def start(_stack, _session, flags):
        step = {"seconds": 1.25 if flags else 1, "loss": 2.5, "peak_bytes": MIB}
        worker = Mock(**{"call.return_value": step})
        swapping.extend([worker] if flags else [])
        if flags and len(swapping) == 1:
            worker.finish.side_effect = TimeoutError
        if flags and len(swapping) == 6 and is_cut_off:
            worker.call.side_effect = KeyboardInterrupt
        return worker

    monkeypatch.setattr(swap_long, "start", start)
    bench = session.Session(tmp_path, tmp_path, tmp_path)
    bench.mempool_json = lambda *_: {"peak_held_bytes": MIB, "step_ns": 1.25e9}
    with pytest.raises(KeyboardInterrupt) if is_cut_off else nullcontext():
        swap_long.measure(bench)
    output = capsys.readouterr().out
    verdicts = ["less: +25.0% (target: +0.0%), MISSED", "losses: identical", "replay's step: +0%"]
    assert [output.count(line) for line in verdicts] == ([5, 5, 3] if is_cut_off else [6, 6, 5])
    assert bench.failures == ["Llama, read"]
    swapping[0].child.kill.assert_called()
