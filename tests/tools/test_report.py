"""What `mempool report` puts in its page. tests/viewers opens the page in a browser."""

import random
from itertools import accumulate

from harness import mempool, mempool_json
from sample_runs import (
    FORWARD,
    HOSTILE,
    LOSS,
    MAIN,
    PEAK,
    STEPS,
    WEIGHTS,
    in_summary,
    many_ranks,
    page_data,
    report_of,
    training,
)
from traces import GIB, KIB, MIB, Trace


def first_memory(data):
    return data["processes"][data["focus"]]["detail"]["memories"][0]


def in_use(timeline):
    parts = [accumulate(part) for part in timeline["parts"] if part]
    return [sum(sample) for sample in zip(*parts, strict=True)]


def blocks_at(memory, t):
    keys = ("addr", "size", "from_ns", "length_ns", "role")
    blocks = zip(*(accumulate(memory["map"][key]) for key in keys), strict=True)
    return {
        (addr, size)
        for addr, size, start, length, role in blocks
        if role == 2 and start <= t < start + length
    }


def test_it_has_the_figures_of_the_trace(tmp_path):
    data = report_of(training().save(tmp_path / "a.jsonl"))
    detail, memory, names = data["processes"][0]["detail"], first_memory(data), data["names"]
    assert [one["title"] for one in detail["memories"]] == ["device 0", "pinned"]
    assert detail["step_count"] == STEPS
    assert max(in_use(memory["by_owner"])) == max(in_use(memory["by_line"])) == PEAK
    assert max(accumulate(memory["by_owner"]["held"])) == 256 * MIB
    at_peak = {WEIGHTS: 64 * MIB, FORWARD: 32 * MIB, LOSS: 16 * MIB}
    assert {names[line["name"]]: line["peak_bytes"] for line in memory["lines"]} == at_peak
    stacks = {tuple(names[i] for i in one["frames"]): one["bytes"] for one in memory["stacks"]}
    assert stacks == {(MAIN, line): size for line, size in at_peak.items()}
    classes = {one["top_bytes"]: (one["allocs"], one["hits"]) for one in memory["tensor_classes"]}
    assert classes == {16 * MIB: (STEPS, STEPS), 32 * MIB: (STEPS, STEPS), 64 * MIB: (1, 0)}


def test_it_counts_what_was_swapped(tmp_path):
    trace = training()
    trace.event("swap_out", dev=0, size=8 * MIB, demand=True)
    trace.event("swap_out", dev=0, size=4 * MIB)
    trace.event("swap_in", dev=0, size=2 * MIB)
    memory = first_memory(report_of(trace.save(tmp_path / "a.jsonl")))
    counted = [memory[f"swap_{name}_bytes"] for name in ("out", "in", "demand")]
    assert counted == [12 * MIB, 2 * MIB, 8 * MIB]


def test_thinning_keeps_the_peak_and_exact_layouts(tmp_path):
    dice, trace, live, lives = random.Random(1), Trace(), [], []
    spike_at = dice.randrange(140_000)
    for turn in range(140_000):
        size = GIB + 1 if turn == spike_at else dice.randrange(1, 64) * KIB
        live.append(trace.begin("alloc", size))
        if turn == spike_at or len(live) > 20:
            block = live.pop(-1 if turn == spike_at else dice.randrange(len(live)))
            trace.free([block])
            lives.append((block, trace.t))
    lives += [(block, trace.t * 2) for block in live]
    path = trace.save(tmp_path / "a.jsonl")

    memory, peak = first_memory(report_of(path)), mempool_json("stats", path)["peak_live_bytes"]
    assert peak > GIB
    for timeline in memory["by_owner"], memory["by_line"]:
        assert timeline["stretch_ns"] and timeline["count"] <= 2**15
        assert max(in_use(timeline)) == peak
        assert min(timeline["t_ns"]) >= 0
    instant = memory["map"]["instant_ns"]
    assert instant
    for t in memory["peak_ns"], trace.t // 2 // instant * instant:
        truth = {(block["addr"], block["size"]) for block, end in lives if block["t"] <= t < end}
        assert blocks_at(memory, t) == truth


def test_a_peak_between_two_summaries_is_in_the_charts(tmp_path):
    path = in_summary(tmp_path)
    data, peak = report_of(path), mempool_json("stats", path)["peak_live_bytes"]
    memory = first_memory(data)
    (stretch,) = data["processes"][0]["detail"]["summary_stretches"]
    assert stretch["from_ns"] < memory["peak_ns"] < stretch["to_ns"]
    assert max(in_use(memory["by_owner"])) == max(in_use(memory["by_line"])) == peak
    assert sum(stack["bytes"] for stack in memory["stacks"]) == peak


def test_long_names_do_not_push_it_past_10_mb(tmp_path):
    trace = Trace()
    for line in range(3000):
        trace.alloc(KIB + line, f"a.py:{line} in {'<' * 2000}")
    page = mempool("report", trace.save(tmp_path / "a.jsonl"), "-o", "-").stdout
    memory = first_memory(page_data(page))
    assert len(page.encode()) < 10**7
    assert max(in_use(memory["by_owner"])) == memory["used_bytes"]
    assert memory["line_count"] == 3000 > len(memory["lines"])


def test_a_block_allocated_over_another_ends_it(tmp_path):
    trace = Trace()
    trace.begin("alloc", 8 * MIB, addr=4096)
    trace.begin("alloc", 2 * MIB, addr=4096)
    memory = first_memory(report_of(trace.save(tmp_path / "a.jsonl")))
    assert in_use(memory["by_owner"])[-1] == 2 * MIB
    assert blocks_at(memory, trace.t) == {(4096, 2 * MIB)}


def test_of_many_ranks_the_outlier_is_among_those_in_full(tmp_path):
    data = report_of(many_ranks(tmp_path, 20, outlier=13))
    in_full = [process["label"] for process in data["processes"] if "detail" in process]
    assert len(data["processes"]) == 20 and len(in_full) == 8
    assert data["processes"][data["focus"]]["label"] == "rank 13"
    assert {"rank 13", data["ranks"]["groups"][0]["typical"]["label"]} <= set(in_full)
    assert all(max(process["curve"]["percents"]) == 100 for process in data["processes"])
    assert data["processes"][13]["curve"]["percents"][0] < 60  # the segment is not in use


def test_a_name_cannot_end_the_data(tmp_path):
    trace = training(loss=f"a.py:1 in {HOSTILE}", argv=[HOSTILE], host=HOSTILE)
    page = mempool("report", trace.save(tmp_path / "a.jsonl"), "-o", "-").stdout
    assert "<img" not in page and "<!--" not in page
    assert f"a.py:1 in {HOSTILE}" in page_data(page)["names"]


def test_it_writes_to_a_default_name_and_never_over_its_input(tmp_path):
    path = training().save(tmp_path / "mempool-traces/a.jsonl")
    before = path.read_text()
    assert "mempool-report.html" in mempool("report", cwd=tmp_path).stdout
    assert (tmp_path / "mempool-report.html").read_text().startswith("<!DOCTYPE html>")
    assert "is a trace" in mempool("report", "-o", path, cwd=tmp_path, status=2).stderr
    assert path.read_text() == before


def test_a_damaged_trace_leaves_no_page(tmp_path):
    lines = training().text().splitlines(keepends=True)
    lines[20] = "{oops\n"
    (tmp_path / "a.jsonl").write_text("".join(lines))
    assert "a.jsonl:21" in mempool("report", "a.jsonl", cwd=tmp_path, status=2).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["a.jsonl"]
