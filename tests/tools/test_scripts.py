"""The bundled jq, pandas and DuckDB scripts agree with `mempool stats` on real traces."""

import csv
import json
import sys

import duckdb
import pytest
from harness import BUILD, ROOT, mempool_json, run
from traces import MIB, Trace

SCRIPTS = ROOT / "tools/scripts"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Ranks 0 and 1 with different pools, and rank 2 in summary."""
    folder = tmp_path_factory.mktemp("cluster")
    pools = [{"MEMPOOL_POOL": "fine"}, {"MEMPOOL_POOL": "naive"}, {"MEMPOOL_TRACE_LIMIT": "8K"}]
    for rank, settings in enumerate(pools):
        path = folder / "mempool-traces/%r.jsonl"
        run([BUILD / "examples/batches"], RANK=rank, MEMPOOL_TRACE=path, **settings)
    return folder


def trace_of(cluster, rank):
    return cluster / f"mempool-traces/{rank}.jsonl"


def peaks_of(cluster, rank):
    stats = mempool_json("stats", trace_of(cluster, rank))
    return {"held": stats["peak_held_bytes"], "live": stats["peak_live_bytes"]}


def jq(script, *arguments, **settings):
    return run(["jq", "-n", "-f", SCRIPTS / script, *arguments], shim=False, **settings)


def timeline(*arguments, **settings):
    return run([sys.executable, SCRIPTS / "timeline.py", *arguments], shim=False, **settings)


def test_jq_finds_the_peaks(cluster):
    assert json.loads(jq("peak.jq", trace_of(cluster, 0)).stdout)["device 0"] == peaks_of(
        cluster, 0
    )


def test_jq_counts_by_line(tmp_path):
    trace = Trace()
    trace.tensor(MIB, "train.py:1")
    trace.tensor(2 * MIB, "train.py:2", "train.py:8")
    trace.tensor(3 * MIB, "train.py:2", "train.py:9")
    for line in trace.lines:
        if line["ev"] == "stack":
            line |= {"file": "train.py", "line": min(line["id"], 2)}
    lines = json.loads(
        jq("lines.jq", "--arg", "ev", "tensor_alloc", trace.save(tmp_path / "a")).stdout
    )
    assert lines == [
        {"line": "train.py:2", "count": 2, "bytes": 5 * MIB},
        {"line": "train.py:1", "count": 1, "bytes": MIB},
    ]


def test_pandas_keeps_the_peaks_in_its_timeline(cluster):
    rows = list(
        csv.DictReader(timeline(trace_of(cluster, 1), "--every", "10ms").stdout.splitlines())
    )
    assert len(rows) > 1
    assert {level: max(int(row[level]) for row in rows) for level in ("held", "live")} == peaks_of(
        cluster, 1
    )


def test_duckdb_queries_the_whole_folder(cluster, monkeypatch):
    monkeypatch.chdir(cluster)
    rows = duckdb.connect().execute((SCRIPTS / "cluster.sql").read_text()).fetchall()
    peaks = {rank: {"held": held, "live": live} for _, _, _, rank, _, held, live, _ in rows}
    assert peaks == {
        0: peaks_of(cluster, 0),
        1: peaks_of(cluster, 1),
        2: {"held": None, "live": None},
    }


def test_no_script_gives_a_wrong_total_for_a_trace_in_summary(cluster):
    for script in ("peak.jq", "lines.jq"):
        done = jq(script, trace_of(cluster, 2), status=5)
        assert "in summary" in done.stderr and done.stdout == ""
    assert "in summary" in timeline(trace_of(cluster, 2), status=1).stderr


def test_the_query_in_the_docs_runs(cluster, monkeypatch):
    monkeypatch.chdir(cluster)
    query = (ROOT / "docs/many-ranks.md").read_text().split("```sql")[1].split("```")[0]
    assert [row[1:] for row in duckdb.connect().execute(query).fetchall()] == [
        (0, 0),
        (1, 0),
        (2, 0),
    ]
