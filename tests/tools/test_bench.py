"""The benchmarks' own checks and arithmetic, which decide what counts as met."""

import json
import random
import sys

import pytest
from harness import ROOT

sys.path.append(str(ROOT / "bench"))
import jobs  # noqa: E402
import session  # noqa: E402
import turns  # noqa: E402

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


@pytest.mark.parametrize(("released", "over_mib"), [(False, 44), (True, -256)])
def test_the_bound_on_held_bytes_is_checked_once_a_free_is_over(tmp_path, released, over_mib):
    events = []
    for addr in (1, 2):
        events += [(kind, addr, 300 * MIB) for kind in ("acquire", "alloc", "free")]
    events += [("release", 1, 300 * MIB)] * released + [("end", 0, 0)]
    job = jobs.Job(tmp_path, tmp_path, allocations=2, peak_live_bytes=300 * MIB)
    held = jobs.holdings(write_trace(tmp_path / "trace", *events), job)
    assert (held["held_bytes"], held["over_bound_bytes"]) == (600 * MIB, over_mib * MIB)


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


def test_a_failed_measurement_costs_no_other(tmp_path):
    results = session.Session(tmp_path, tmp_path, tmp_path)
    assert results.for_each(["1", "one", "3"], int) == {"1": 1, "3": 3}
    assert results.failures == ["one"]
