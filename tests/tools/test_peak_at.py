"""`peak --at` shows what was live at a chosen time."""

import pytest
from harness import mempool, mempool_json
from traces import MIB, Trace


def lines_at(path, moment, *flags):
    answer = mempool_json("peak", "--at", moment, *flags, path)
    return {
        line["line"]: line["bytes"] // MIB for peak in answer["peaks"] for line in peak["lines"]
    }


@pytest.fixture
def path(tmp_path):
    """One block comes or goes just after each whole second."""
    trace, blocks = Trace(), {}
    for second, size in enumerate([1, 20, 4], 1):
        trace.t = second * 10**9
        blocks[size] = trace.alloc(size * MIB, f"a.py:{second}")
    trace.t = 4 * 10**9
    trace.free(blocks[20])
    return trace.save(tmp_path / "t.jsonl")


@pytest.mark.parametrize(
    "moment, sizes",
    [("0", []), ("1.5s", [1]), ("2500ms", [1, 20]), ("3.5", [1, 4, 20])]
    + [(last, [1, 4]) for last in ("now", "end", "1h")],
)
def test_it_shows_what_was_live_then(path, moment, sizes):
    assert sorted(lines_at(path, moment).values()) == sizes
    for grouping in ("category", "owner", "module", "shape"):
        assert sum(lines_at(path, moment, "--by", grouping).values()) == sum(sizes)


def test_it_says_which_moment_it_shows(path):
    assert mempool_json("peak", "--at", "2.5s", path)["t_ns"] == 2_500_000_000
    assert "21.00 MiB in use, after 2.50 s" in mempool("peak", "--at", "2.5s", path).stdout
    assert "ends before 1.00 h" in mempool("peak", "--at", "1h", path).stdout
    assert "Nothing was live" in mempool("peak", "--at", "0", path).stdout
