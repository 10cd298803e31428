"""Each release's own snapshots, against its counters and against our trace of the same run."""

import csv
import json
import pickle

import pytest
from harness import mempool, mempool_json

SETTINGS = [
    "",
    "expandable_segments:True",
    "max_split_size_mb:32",
    "roundup_power2_divisions:4",
]


def record(torch, function, folder, settings="", **options):
    variables = {"RECORD": json.dumps(options), "PYTORCH_CUDA_ALLOC_CONF": settings}
    return torch.call("snapshots", function, folder, **variables), folder / "snapshot.pickle"


def lines_and_categories(path):
    peak = mempool_json("peak", path)["peaks"][0]
    return {line["number"]: line["bytes"] for line in peak["lines"]}, peak["categories"]


def totals(path, figure):
    (process,) = mempool_json("stats", path)["processes"]
    return [(each["tensor"][figure], each["held"][figure]) for each in process["memory"]]


def counted(outcome, figure):
    pairs = [
        (stats[f"allocated_bytes.all.{figure}"], stats[f"reserved_bytes.all.{figure}"])
        for stats in json.loads(outcome.stdout)
    ]
    return [pair for pair in pairs if any(pair)]


@pytest.mark.parametrize("settings", SETTINGS)
def test_peaks_and_final_bytes_are_those_that_pytorch_counts(torch, settings, tmp_path):
    if "_mb" in settings or "divisions" in settings:
        torch.needs(3, "the snapshot lacks the settings")
    outcome, snapshot = record(torch, "mixed", tmp_path, settings)
    assert totals(snapshot, "peak_bytes") == counted(outcome, "peak")
    assert totals(snapshot, "end_bytes") == counted(outcome, "current")
    assert "final state" not in mempool("stats", snapshot).stderr


def test_each_tensor_has_its_size_in_our_trace_and_its_pool(torch, tmp_path):
    outcome, snapshot = record(torch, "mixed", tmp_path)

    def tensors(path):
        mempool("export", "-f", "events", path, "-o", tmp_path / "events.csv")
        with (tmp_path / "events.csv").open() as rows:
            made = [row for row in csv.DictReader(rows) if row["ev"] == "tensor_alloc"]
        return [(row["dev"], row["addr"], row["size"]) for row in made]

    assert sorted(tensors(snapshot)) == sorted(tensors(outcome.trace)) != []
    segments = pickle.loads(snapshot.read_bytes())["segments"]
    private = [each for each in segments if each["segment_pool_id"] != (0, 0)]
    shares = mempool_json("peak", "--at", "end", snapshot)["peaks"][0]["ledger"]["shares"]
    idle_bytes = sum(each["total_size"] - each["allocated_size"] for each in private)
    assert shares["graph_pools"] == idle_bytes > 0


def test_with_cpp_frames_the_lines_and_categories_are_those_of_our_trace(torch, tmp_path):
    outcome, snapshot = record(torch, "training", tmp_path, stacks="all")
    assert lines_and_categories(snapshot) == lines_and_categories(outcome.trace)
    assert "MmBackward0" in mempool("peak", snapshot).stdout


def test_a_cut_history_of_python_frames_has_the_same_lines(torch, tmp_path):
    outcome, snapshot = record(torch, "training", tmp_path, max_entries=500)
    (lines, found), (our_lines, ours) = map(lines_and_categories, (snapshot, outcome.trace))
    assert lines == our_lines and "max_entries" in mempool("peak", snapshot).stderr
    for name in ("parameters", "gradients", "optimizer_state", "activations"):
        assert found[name] == ours[name] > 0


@pytest.mark.parametrize("enabled", ["state", None])
def test_without_a_history_there_is_the_final_state_and_no_verdict(torch, enabled, tmp_path):
    outcome, snapshot = record(torch, "training", tmp_path, enabled=enabled)
    assert totals(snapshot, "end_bytes") == counted(outcome, "current")
    done = mempool("leaks", snapshot)
    assert done.stdout.startswith("Can't tell") and "no history" in done.stderr


def test_a_leak_and_a_failure_are_found(torch, tmp_path):
    _, snapshot = record(torch, "leaking", tmp_path, max_entries=3000)
    assert "grows by 3.00 MiB a step" in mempool("leaks", snapshot).stdout
    (tmp_path / "failing").mkdir()
    _, snapshot = record(torch, "out_of_memory", tmp_path / "failing")
    assert "a tensor of 300.00 MiB didn't fit on device 0" in mempool("peak", snapshot).stdout


def test_pinned_tensors_have_their_whole_blocks(torch, tmp_path):
    torch.needs(16)
    _, snapshot = record(torch, "pinned", tmp_path)
    assert totals(snapshot, "peak_bytes") == [(12 << 20, 12 << 20)]
    assert totals(snapshot, "end_bytes") == [(4 << 20, 12 << 20)]
