"""`mempool stats`, and `peak` where nothing failed."""

import random
import shutil

import pytest
from harness import BUILD, mempool, mempool_json, run
from traces import GIB, MIB, Trace

SEGMENT = {"owner": "torch", "framework": True}
BATCHES = BUILD / "examples/batches"


def device_stats(path):
    return mempool_json("stats", path)["processes"][0]["memory"][0]


def shares(ledger):
    return {name: size for name, size in ledger["shares"].items() if size}


@pytest.mark.parametrize("seed", range(5))
def test_totals_agree_with_a_plain_count(tmp_path, seed):
    choose = random.Random(seed)
    trace, live, sizes, peak = Trace(), [], [], 0
    for _ in range(500):
        if live and choose.random() < 0.45:
            trace.free(live.pop(choose.randrange(len(live))))
        else:
            sizes.append(choose.randrange(1, GIB))
            live.append(trace.alloc(sizes[-1], f"train.py:{choose.randrange(1, 20)}"))
        peak = max(peak, sum(block[1]["size"] for block in live))
    path = trace.save(tmp_path / "a.jsonl")

    stats = mempool_json("stats", path)
    assert (stats["allocs"], stats["driver_bytes"]) == (len(sizes), sum(sizes))
    assert stats["peak_live_bytes"] == stats["peak_held_bytes"] == peak
    level = stats["processes"][0]["memory"][0]["live"]
    assert (level["min_bytes"], level["max_bytes"]) == (min(sizes), max(sizes))
    assert level["mean_bytes"] == pytest.approx(sum(sizes) / len(sizes))
    lines = mempool_json("peak", path, "--top", 0)["peaks"][0]["lines"]
    assert sum(line["bytes"] for line in lines) == peak


def test_counts_add_up_peaks_are_the_largest_and_only_device_memory_counts(tmp_path):
    first, second = Trace(devices=2, pid=1), Trace(pid=2)
    first.alloc(3 * MIB)
    first.alloc(5 * MIB, dev=1)
    first.alloc(GIB, mem="pinned")
    second.begin("acquire", 4 * MIB, addr=4096)
    second.free((second.begin("alloc", MIB, addr=4096),))
    second.begin("alloc", 2 * MIB, addr=4096)
    stats = mempool_json("stats", first.save(tmp_path / "a"), second.save(tmp_path / "b"))
    expected = {
        "allocs": 4,
        "peak_live_bytes": 5 * MIB,
        "peak_held_bytes": 5 * MIB,
        "driver_allocs": 3,
        "driver_bytes": 12 * MIB,
        "hit_rate": 0.25,
    }
    assert {key: stats[key] for key in expected} == expected


def test_the_ledger_adds_up_to_the_drivers_figure_and_shows_the_remainder(tmp_path):
    trace = Trace()
    trace.begin("context", 500 * MIB, addr=1)
    trace.begin("code", 70 * MIB, addr=1, via="module")
    trace.alloc(300 * MIB, owner="nccl")
    trace.begin("acquire", 16 * MIB)
    trace.begin("acquire", 64 * MIB, addr=0, via="pool")
    trace.begin("alloc", 24 * MIB, via="pool")
    trace.alloc(1000 * MIB, **SEGMENT)
    trace.alloc(200 * MIB, capture=True, **SEGMENT)
    trace.tensor(50 * MIB, capture=True)
    trace.tensor(600 * MIB)
    trace.begin("usage", 2157 * MIB)
    trace.tensor(32 * MIB, owner="blas")
    path = trace.save(tmp_path / "a.jsonl")

    ledger = device_stats(path)["ledger"]
    in_mib = {
        "tensors": 650,
        "framework_cache": 368,
        "graph_pools": 150,
        "program": 24,
        "blas": 32,
        "nccl": 300,
        "driver_pools": 40,
        "mempool_cache": 16,
        "context": 500,
        "modules": 70,
    }
    assert shares(ledger) == {name: size * MIB for name, size in in_mib.items()}
    assert (ledger["remainder_bytes"], ledger["total_bytes"]) == (7 * MIB, 2157 * MIB)
    assert "7.00 MiB    0.3%  remainder" in mempool("stats", path).stdout


def test_without_the_drivers_figure_the_remainder_is_unknown_not_zero(tmp_path):
    trace = Trace()
    trace.alloc(MIB)
    assert device_stats(trace.save(tmp_path / "a"))["ledger"]["remainder_bytes"] is None


def test_it_says_when_only_blocks_are_known(tmp_path):
    trace = Trace()
    trace.alloc(GIB, **SEGMENT)
    assert "Only blocks are known" in mempool("stats", trace.save(tmp_path / "a")).stdout
    trace.tensor(MIB)
    assert "Only blocks are known" not in mempool("stats", trace.save(tmp_path / "a")).stdout


def test_lines_are_ranked_by_time_lost_whatever_stack_led_to_them(tmp_path):
    trace = Trace()
    trace.alloc(MIB, "train.py:1", dur=500)
    for caller in ("train.py:8", "train.py:9"):
        _, block = trace.alloc(MIB, "train.py:2", caller, dur=100)
        trace.begin("free", MIB, addr=block["addr"], dur=300, wait=250)
    lines = mempool_json("stats", trace.save(tmp_path / "a"))["lines_by_time"]
    assert [(line["number"], line["dur_ns"], line["wait_ns"], line["calls"]) for line in lines] == [
        (2, 800, 500, 4),
        (1, 500, 0, 1),
    ]


def test_flush_and_retry_cycles_are_counted_as_pytorch_counts_them(tmp_path):
    trace = Trace()
    trace.alloc(GIB, **SEGMENT)
    trace.tensor(MIB)
    for refusals in (1, 2):
        for _ in range(refusals):
            trace.begin("oom", GIB, **SEGMENT)
        trace.tensor(MIB)
    path = trace.save(tmp_path / "a")
    stats = mempool_json("stats", path)
    assert (stats["flushes"], stats["failures"]) == (2, 0)
    assert "2 flush-and-retry cycles" in mempool("stats", path).stdout


def test_audit_results_are_shown(tmp_path):
    trace = Trace()
    trace.event("end", status=0, audited=12)
    assert "has all 12 allocations" in mempool("stats", trace.save(tmp_path / "a", None)).stdout
    trace = Trace()
    trace.begin("missed", 3 * MIB)
    assert "1 allocation, 3.00 MiB in all" in mempool("stats", trace.save(tmp_path / "a")).stdout


def test_a_trace_in_summary_gives_the_same_answers_and_says_so(tmp_path):
    for name, limit in (("whole", "none"), ("summary", "8K")):
        run(
            [BATCHES],
            MEMPOOL_TRACE=tmp_path / name,
            MEMPOOL_TRACE_LIMIT=limit,
            MEMPOOL_IDLE="never",
        )
    whole, summary = (
        mempool_json("stats", tmp_path / name)["processes"][0] for name in ("whole", "summary")
    )
    for memory in summary["memory"] + whole["memory"]:
        del memory["uuid"]  # these are two runs, each on a simulated GPU of its own
        if memory["process_peak"]:
            del memory["process_peak"]["t_ns"]
    assert summary["memory"] == whole["memory"]
    assert [stretch["reason"] for stretch in summary["summary_stretches"]] == ["limit"]
    for command in ("stats", "peak"):
        assert "is in summary from" in mempool(command, tmp_path / "summary").stdout
    lines = [
        mempool_json("peak", tmp_path / name)["peaks"][0]["lines"] for name in ("whole", "summary")
    ]
    assert lines[0] == lines[1]


def test_a_native_program_is_named_by_its_own_lines(tmp_path):
    run([BATCHES], cwd=tmp_path)
    lines = mempool_json("peak", cwd=tmp_path)["peaks"][0]["lines"]
    assert [line["function"] for line in lines] == ["pad", "upload"]
    assert all(line["file"].endswith("examples/batches.c") for line in lines)


def test_a_program_that_has_gone_since_the_run_is_named(tmp_path):
    program = tmp_path / "solver"
    shutil.copy(BATCHES, program)
    run([program], cwd=tmp_path)
    assert mempool("peak", cwd=tmp_path).stderr == ""
    program.unlink()
    assert "solver is missing or was rebuilt" in mempool("peak", cwd=tmp_path).stderr


def test_peak_names_the_users_line_its_scope_and_its_stack(tmp_path):
    trace = Trace(cwd="/home/ada")
    trace.free(trace.tensor(5 * MIB, "/home/ada/train.py:3"))
    scope = trace.define(
        "scope", name="forward", parent=trace.define("scope", name="train", parent=0)
    )
    inner = "/venv/site-packages/torch/nn/linear.py:125 in forward"
    trace.free(
        trace.tensor(MIB, "/home/ada/train.py:4"),
        trace.tensor(8 * MIB, inner, "/home/ada/train.py:7 in step", scope=scope),
    )
    (peak,) = mempool_json("peak", trace.save(tmp_path / "a"), "--stacks")["peaks"]
    assert [(line["line"], line["bytes"]) for line in peak["lines"]] == [
        ("train.py:7 in step", 8 * MIB),
        ("train.py:4 in main", MIB),
    ]
    assert peak["lines"][0]["stack"] == ["torch/nn/linear.py:125 in forward", "train.py:7 in step"]
    assert peak["scopes"][0] == {"scope": "train/forward", "bytes": 8 * MIB, "count": 1}


@pytest.mark.parametrize("command", [["stats"], ["peak", "--stacks"]])
def test_names_stay_text_and_fit_100_columns(tmp_path, command):
    trace = Trace(argv=["python", "\x1b[2J" + "x" * 300], host="a\x9bb")
    trace.lines[1]["name"] = "\x1b]0;title\x07"
    trace.alloc(MIB, "/long" * 40 + "/tr\x1b[31main\u202e.py:7 in f\ng", dur=5)
    trace.alloc(MIB, "数据" * 60 + ".py:9", dur=5)
    text = mempool(*command, trace.save(tmp_path / "a")).stdout
    assert "tr?[31main?.py:7 in f?g" in text and "数据.py:9" in text
    assert all(line.isprintable() for line in text.split("\n"))
    assert max(len(line) + line.count("数") + line.count("据") for line in text.split("\n")) <= 100


@pytest.mark.parametrize("command", ["stats", "peak"])
def test_a_trace_without_allocations_is_no_error(tmp_path, command):
    path = Trace().save(tmp_path / "a", status=None)
    text = mempool(command, path).stdout
    assert "Nothing was allocated." in text and "still running, or killed" in text
    assert mempool_json(command, path)


def test_a_long_line_keeps_its_file_and_number(tmp_path):
    trace = Trace()
    trace.alloc(MIB, "/folder" * 20 + "/grid.py:12 in " + "resize" * 30)
    assert " .../grid.py:12 in resize" in mempool("peak", trace.save(tmp_path / "a")).stdout


def test_the_backward_pass_is_one_line_and_is_split_by_node(tmp_path):
    trace = Trace()
    for size, node in ((MIB, "MulBackward0"), (3 * MIB, "AddmmBackward0")):
        trace.tensor(size, f"<autograd>:0 in {node}", "train.py:9", backward=True)
    (peak,) = mempool_json("peak", trace.save(tmp_path / "a"))["peaks"]
    assert [(line["number"], line["bytes"]) for line in peak["lines"]] == [(9, 4 * MIB)]
    assert [node["node"] for node in peak["backward"]] == ["AddmmBackward0", "MulBackward0"]


@pytest.mark.parametrize(
    ("limit", "words"), [(8 << 30, "of a limit of 8.00 GiB"), (99 << 30, "of 80.00 GiB")]
)
def test_the_peak_is_set_against_the_limit_if_that_is_less_than_the_device(tmp_path, limit, words):
    trace = Trace(limit=limit)
    trace.alloc(MIB)
    assert f"held, {words} on Test" in mempool("stats", trace.save(tmp_path / "a.jsonl")).stdout
    (memory,) = mempool_json("stats", tmp_path)["processes"][0]["memory"]
    assert memory["limit_bytes"] == (limit if "limit" in words else None)
