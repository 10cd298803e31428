"""`mempool export`. tests/viewers loads the exports in Perfetto, memory_viz and flamegraph.pl."""

import json
import pickle
import pickletools

import pandas
import pytest
from harness import mempool, mempool_json
from sample_runs import (
    FORWARD,
    HOSTILE,
    LOSS,
    MAIN,
    PEAK,
    SEGMENT,
    STEPS,
    WEIGHTS,
    exported,
    in_summary,
    many_ranks,
    out_of_memory,
    training,
)
from traces import MIB, Trace

FORMATS = ["perfetto", "folded", "torch", "events", "lifetimes"]


@pytest.fixture
def trace(tmp_path):
    return training().save(tmp_path / "a.jsonl")


def folded(*arguments):
    lines = mempool("export", "-f", "folded", "-o", "-", *arguments).stdout.splitlines()
    return {stack: int(size) for stack, size in (line.rsplit(" ", 1) for line in lines)}


def snapshot(path, *flags):
    return pickle.loads(exported("torch", path, *flags).read_bytes())


def test_pandas_finds_the_peak_and_the_lines_in_the_events(trace):
    events = pandas.read_csv(exported("events", trace))
    tensors = events[events.ev.str.startswith("tensor")]
    change = tensors["size"].where(tensors.ev == "tensor_alloc", -tensors["size"])
    assert change.cumsum().tolist() == tensors.used_bytes.tolist()
    assert tensors.used_bytes.max() == PEAK
    assert change.groupby(tensors.line).sum().to_dict() == {WEIGHTS: 64 * MIB, FORWARD: 0, LOSS: 0}
    assert (events.ev == "step").sum() == STEPS


def test_names_stay_text_in_the_events(tmp_path):
    trace = Trace()
    trace.alloc(MIB, f"=1+1:1 in {HOSTILE}", scope=trace.define("scope", name=HOSTILE, parent=0))
    row = pandas.read_csv(exported("events", trace.save(tmp_path / "a.jsonl"))).iloc[-1]
    shown = HOSTILE.replace("\x1b", "?")
    assert (row.line, row.scope) == (f"'=1+1:1 in {shown}", f"'{shown}")


def test_ranks_are_on_one_clock_and_a_window_cuts_them(tmp_path):
    for rank in range(2):
        start = {"rank": rank, "pid": rank + 1, "unix_ns": 10**18 + rank * 20 * 10**6}
        training(**start).save(tmp_path / f"run/{rank}.jsonl")
    events = pandas.read_csv(exported("events", tmp_path / "run", "--from", "10ms", "--to", "30ms"))
    times = events.groupby("process").t_ns
    assert events.t_ns.between(10**7, 3 * 10**7).all()
    assert times.min()["rank 0"] < 2 * 10**7 < times.min()["rank 1"]


def test_plan_reads_the_lifetimes(trace):
    path = exported("lifetimes", trace)
    assert pandas.read_csv(path).shape == (1 + 2 * STEPS, 4)
    assert mempool_json("plan", path)["lower_bound_bytes"] == PEAK


def test_folded_stacks_measure_what_is_asked_for(trace):
    weights, forward = f"device 0;{MAIN};{WEIGHTS}", f"device 0;{MAIN};{FORWARD}"
    pinned = {f"pinned;{MAIN};data.py:7 in load": 2 * MIB}
    loss = {f"device 0;{MAIN};{LOSS}": 16 * MIB}
    assert folded(trace) == {weights: 64 * MIB, forward: 32 * MIB} | loss | pinned
    assert folded(trace, "--measure", "end") == {weights: 64 * MIB} | pinned
    assert folded(trace, "--measure", "allocated")[forward] == STEPS * 32 * MIB


def test_folded_stacks_at_a_failure_are_not_those_at_the_peak(tmp_path):
    path = out_of_memory(tmp_path / "a.jsonl")
    assert folded(path) == {"device 0;train.py:2 in warm": 1000 * MIB}
    assert folded(path, "--measure", "failure") == {"device 0;train.py:4 in fill": 900 * MIB}


def test_a_name_stays_one_frame_of_one_folded_line(tmp_path):
    stacks = folded(training(loss=f"a.py:1 in {HOSTILE}").save(tmp_path / "a.jsonl"))
    assert [stack.count(";") for stack in stacks] == [2, 2, 2, 2]
    assert all(stack.isprintable() for stack in stacks)


def test_a_snapshot_has_the_layout_at_the_end_of_the_window(trace):
    (segment,) = snapshot(trace, "--to", "1.5ms")["segments"]
    blocks = [(block["state"], block["size"] // MIB) for block in segment["blocks"]]
    used, free = "active_allocated", "inactive"
    assert blocks == [(used, 64), (used, 32), (free, 32), (used, 16), (free, 112)]
    assert (segment["address"], segment["allocated_size"]) == (SEGMENT, PEAK)
    assert segment["blocks"][0]["frames"][0] == {"filename": "model.py", "line": 5, "name": "build"}


def test_a_snapshot_lists_each_device_at_its_number(tmp_path):
    trace = Trace(devices=3)
    trace.alloc(MIB, dev=2, addr=2**62 + 512)
    trace.alloc(2 * MIB, dev=0)
    data = snapshot(trace.save(tmp_path / "a.jsonl"))
    assert [[entry["size"] // MIB for entry in one] for one in data["device_traces"]] == [
        [2, 2],
        [],
        [1, 1],
    ]
    assert data["segments"][1]["address"] == 2**62 + 512


def test_a_snapshot_uses_only_opcodes_that_the_web_viewer_reads(trace):
    known = "PROTO STOP MARK EMPTY_DICT SETITEMS EMPTY_LIST APPEND MEMOIZE BINGET LONG_BINGET"
    known += " BININT LONG1 BINUNICODE"
    opcodes = pickletools.genops(exported("torch", trace).read_bytes())
    assert {opcode.name for opcode, _, _ in opcodes} <= set(known.split())


def test_a_snapshot_of_many_ranks_is_the_highest_and_says_so(tmp_path):
    folder = many_ranks(tmp_path / "run", 3, outlier=1)
    assert "rank 1" in mempool("export", "-f", "torch", folder, cwd=tmp_path).stderr
    data = pickle.loads((tmp_path / "mempool-snapshot.pickle").read_bytes())
    assert data["segments"][0]["allocated_size"] == 214 * MIB


def test_exports_bridge_a_summary_stretch_and_name_it(tmp_path):
    path = in_summary(tmp_path)
    stats = mempool_json("stats", path)
    done = mempool("export", "-f", "perfetto", "-o", "-", path)
    events = json.loads(done.stdout)["traceEvents"]
    live = [event["args"]["bytes"] for event in events if event["name"] == "device 0 live"]
    assert "in summary" in done.stderr and "in summary" in {event["name"] for event in events}
    assert max(live) == stats["peak_live_bytes"]

    data = snapshot(path)
    signs = {"alloc": 1, "free_completed": -1}
    left = sum(signs.get(one["action"], 0) * one["size"] for one in data["device_traces"][0])
    at_end = stats["processes"][0]["memory"][0]["live"]["end_bytes"]
    assert left == sum(segment["allocated_size"] for segment in data["segments"]) == at_end > 0
    assert "summary" in set(pandas.read_csv(exported("events", path)).ev)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], "needs --format"),
        (["-f", "svg"], "perfetto"),
        (["-f", "folded", "--to", "1s"], "--to doesn't apply to --format folded"),
        (["-f", "events", "--from", "2s", "--to", "1s"], "--from is later"),
        (["-f", "folded", "--measure", "failure"], "no request failed"),
        (["-f", "events", "-o", "a.jsonl"], "is the input"),
    ],
)
def test_bad_use_gets_one_line_and_no_file(trace, flags, words):
    done = mempool("export", *flags, trace, cwd=trace.parent, status=2)
    assert words in done.stderr and done.stderr.count("\n") == 1
    assert list(trace.parent.iterdir()) == [trace]


@pytest.mark.parametrize("format", FORMATS)
def test_a_damaged_trace_leaves_no_file(trace, format):
    trace.write_text(trace.read_text().replace('"ev":"step"', '"ev":step', 1))
    assert "a.jsonl:" in mempool("export", "-f", format, trace, cwd=trace.parent, status=2).stderr
    assert list(trace.parent.iterdir()) == [trace]


@pytest.mark.parametrize("format", ["torch", "lifetimes"])
def test_a_chosen_process_that_allocated_nothing_is_named(format, tmp_path):
    training(rank=0, pid=1).save(tmp_path / "run/0.jsonl")
    Trace(rank=1, pid=2).save(tmp_path / "run/1.jsonl")
    done = mempool("export", "-f", format, "--rank", 1, "run", cwd=tmp_path, status=2)
    assert done.stderr.startswith("mempool: rank 1 allocated no")


def test_segments_without_tensors_are_what_is_in_use(tmp_path):
    trace = Trace(devices=2)
    trace.alloc(8 * MIB, owner="torch", framework=True)
    trace.tensor(MIB, dev=1)
    path = trace.save(tmp_path / "a.jsonl")
    assert list(pandas.read_csv(exported("lifetimes", path))["size"]) == [8 * MIB]
    assert [one["allocated_size"] for one in snapshot(path)["segments"]] == [8 * MIB, MIB]
