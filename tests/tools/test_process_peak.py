"""The whole process's peak, where it isn't that of the memory in use."""

import json

from harness import mempool, mempool_json
from traces import MIB, Trace


def usage(trace, size):
    trace.event("usage", dev=0, mem="device", size=size, block=1)


def process_peak(path):
    return mempool_json("peak", path)["peaks"][0]["process_peak"]


def with_a_cache_that_grows():
    trace = Trace()
    trace.begin("context", 500 * MIB, addr=1)
    trace.alloc(200 * MIB, "a.py:1", owner="torch", framework=True)
    trace.free(trace.tensor(200 * MIB, "a.py:1"))
    for _ in range(10):
        trace.alloc(100 * MIB, "a.py:2", owner="torch", framework=True)
        trace.free(trace.tensor(100 * MIB, "a.py:2"))
    return trace


def test_it_shows_the_moment_at_which_the_process_was_largest(tmp_path):
    peak = process_peak(with_a_cache_that_grows().save(tmp_path / "a"))
    assert (peak["bytes"], peak["used_bytes"]) == (1700 * MIB, 100 * MIB)
    assert peak["ledger"]["shares"]["framework_cache"] == 1100 * MIB
    assert peak["ledger"]["shares"]["mempool_cache"] == 0
    assert (peak["lines"][0]["number"], peak["lines"][0]["bytes"]) == (2, 1000 * MIB)


def test_the_budget_counts_the_remainder_and_needs_the_drivers_figure(tmp_path):
    trace = with_a_cache_that_grows()
    blind = trace.save(tmp_path / "blind")
    assert "no figure" in mempool("check", "--process", "2G", blind, status=2).stderr
    mempool("check", "--process", "1G", blind, status=1)
    usage(trace, 2100 * MIB)
    mempool("check", "--process", "2G", trace.save(tmp_path / "seen"), status=1)
    mempool("check", "--process", "2100M", tmp_path / "seen")


def test_no_share_is_negative_or_over_the_whole(tmp_path):
    trace = with_a_cache_that_grows()
    usage(trace, 400 * MIB)
    (memory,) = mempool_json("stats", trace.save(tmp_path / "a"))["processes"][0]["memory"]
    for ledger in (memory["ledger"], memory["ledger_at_end"], memory["process_peak"]["ledger"]):
        assert ledger["remainder_bytes"] == 0
        assert sum(ledger["shares"].values()) == ledger["total_bytes"]


def test_a_summary_of_the_first_release_has_a_process_peak(tmp_path):
    place = {"dev": 0, "mem": "device"}
    sizes = {"held": 8 * MIB, "live": 8 * MIB, "tensor": 0, "used": 8 * MIB, "context": 500 * MIB}
    at_peaks = {f"{level}_peak_bytes": 8 * MIB for level in ("held", "live", "used")}
    summary = [
        {"ev": "account", "t": 9000, **place, **sizes, "code": 300 * MIB},
        *({"ev": "moment", "of": name[:-6], "at": 5000, **place, **sizes} for name in at_peaks),
        *(
            {"ev": "site", "t": 9000, **place, "level": level, "bytes": 8 * MIB, **at_peaks}
            for level in ("held", "live")
        ),
    ]
    closing = {"ev": "summary", "t": 9000, "kind": "totals", "lines": len(summary)}
    lines = [*Trace().lines, {"ev": "gap", "t": 1, "why": "limit"}, *summary, closing]
    (tmp_path / "a").write_text("".join(json.dumps(line) + "\n" for line in lines))
    peak = process_peak(tmp_path / "a")
    assert peak["bytes"] == 808 * MIB
    assert peak["ledger"]["shares"]["driver_other"] == 300 * MIB
