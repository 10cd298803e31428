"""`mempool added`, against a plain replay of random traces."""

import random
from collections import Counter

import pytest
from harness import mempool, mempool_json
from live_jobs import start_fixture, until  # noqa: F401
from traces import Trace


@pytest.mark.parametrize("seed", range(12))
def test_each_line_has_what_it_gained_by_the_end_and_by_the_first_peak(seed, tmp_path):
    rng, trace, live, states = random.Random(seed), Trace(), [], []
    make = trace.tensor if seed % 2 else trace.alloc
    for turn in range(120):
        if live and rng.random() < (0.3 if turn < 50 else 0.6):
            trace.free(live.pop(rng.randrange(len(live)))[0])
        else:
            size, line = 512 * rng.randint(1, 3), rng.randint(1, 6)
            live.append((make(size, f"a.py:{line}"), line, size))
        states.append((trace.t, sum((Counter({line: size}) for _, line, size in live), Counter())))
    first = rng.randrange(len(states))
    (since_ns, before), end = states[first], states[-1][1]
    peak = max((state for _, state in states[first:]), key=Counter.total)

    path = trace.save(tmp_path / "t.jsonl")
    (process,) = mempool_json("added", f"--since={since_ns + 1}ns", path)["processes"]
    (found,) = process["memory"]
    totals = [found[f"{name}_bytes"] for name in ("before", "end", "peak")]
    assert totals == [before.total(), end.total(), peak.total()] and process["exact"]
    gains = {line: (end[line] - before[line], peak[line] - before[line]) for line in range(1, 7)}
    assert {
        line["number"]: (line["added_bytes"], line["added_at_peak_bytes"])
        for line in found["lines"]
    } == {line: gain for line, gain in gains.items() if any(gain)}


def test_lines_that_are_missing_change_only_the_blocks_that_they_concern(tmp_path):
    trace = Trace()
    addr = trace.begin("alloc", 512, "a.py:1")["addr"]
    since = f"--since={trace.t + 1}ns"
    trace.event("free", dev=0, mem="device", addr=addr + 4096, size=512)
    trace.begin("alloc", 2048, "a.py:2", addr=addr)
    (process,) = mempool_json("added", since, trace.save(tmp_path / "t.jsonl"))["processes"]
    lines = process["memory"][0]["lines"]
    assert {line["number"]: line["added_bytes"] for line in lines} == {1: -512, 2: 2048}


def test_time_in_summary_is_said(tmp_path):
    trace = Trace()
    trace.alloc(512, "a.py:1")
    trace.event("gap", why="limit")
    assert "is in summary" in mempool("added", trace.save(tmp_path / "t.jsonl")).stdout


def test_a_summary_that_stands_for_no_allocation_leaves_the_answer_exact(start, tmp_path):
    job, path = start(MEMPOOL_TRACE="t.jsonl", MEMPOOL_TRACE_LIMIT=0), tmp_path / "t.jsonl"
    fail = "cuda.cuMemAlloc_v2(ctypes.byref(weights), ctypes.c_size_t(1 << 45))"  # a summary
    job.do(fail)
    now_ns = mempool_json("peak", "--at", "now", path)["peaks"][0]["t_ns"]
    added = ["added", f"--since={now_ns + 1}ns", path]
    job.do(fail)
    assert mempool_json(*added)["processes"][0]["exact"]
    job.do("alloc(512)")
    until(lambda: not mempool_json(*added)["processes"][0]["exact"])
