"""mempool diff and mempool check."""

import os
import re
import time

import pytest
from harness import mempool, mempool_json
from traces import MIB, Trace


def job(path, temporaries, leak=0, steps=8, shift=0, dev=0):
    """`temporaries` maps line numbers to MiB; `shift` moves every line down."""
    trace = Trace(devices=2)
    trace.alloc(100 * MIB, f"train.py:{1 + shift} in build", dev=dev)
    for step in range(steps):
        blocks = [
            trace.alloc((size + step % 2) * MIB, f"train.py:{line + shift} in update", dev=dev)
            for line, size in temporaries.items()
        ]
        trace.free(*blocks)
        if leak:
            trace.alloc(leak, "train.py:90 in log", dev=dev)
        trace.step()
    return trace.save(path)


@pytest.fixture
def before(tmp_path):
    return job(tmp_path / "before.jsonl", {10: 30, 11: 50})


def test_diff_gives_count_min_max_and_mean_per_device_and_line(before, tmp_path):
    after = job(tmp_path / "after.jsonl", {10: 10})
    (device,) = mempool_json("diff", before, after)["memory"]
    assert device["peak_change_bytes"] == -71 * MIB
    assert device["after"]["live"] == {
        "allocs": 9,
        "min_bytes": 10 * MIB,
        "max_bytes": 100 * MIB,
        "mean_bytes": 184 * MIB // 9,
        "peak_bytes": 111 * MIB,
    }
    gone, smaller = device["lines"]
    assert (gone["number"], gone["after"], gone["change_at_peak_bytes"]) == (11, None, -51 * MIB)
    figures = [smaller["before"][key] for key in ("allocs", "min_bytes", "max_bytes", "mean_bytes")]
    assert figures == [8, 30 * MIB, 31 * MIB, 30.5 * MIB]
    assert mempool("diff", before, after).stdout.startswith(
        "The peak on device 0 fell by 71.00 MiB"
    )


def test_lines_that_an_edit_only_moved_have_not_changed(before, tmp_path):
    after = job(tmp_path / "after.jsonl", {10: 30, 11: 60}, shift=1)
    (line,) = mempool_json("diff", before, after)["memory"][0]["lines"]
    assert (line["before"]["number"], line["number"]) == (11, 12)
    assert "was line 11" in mempool("diff", before, after).stdout
    assert "No line changed" in mempool("diff", before, before).stdout


def test_diff_shows_a_device_that_only_one_run_uses(before, tmp_path):
    after = job(tmp_path / "after.jsonl", {10: 30, 11: 50}, dev=1)
    changes = [
        (d["dev"], d["peak_change_bytes"]) for d in mempool_json("diff", before, after)["memory"]
    ]
    assert changes == [(0, -182 * MIB), (1, 182 * MIB)]


@pytest.mark.parametrize("flag", ["--peak", "--held"])
def test_a_peak_budget_holds_to_the_byte(flag, before):
    assert mempool("check", flag, "182M", before).stdout.startswith("ok")
    (check,) = mempool_json("check", flag, 182 * MIB - 1, before, status=1)["checks"]
    assert (check["ok"], check["found_bytes"], check["lines"][0]["number"]) == (False, 182 * MIB, 1)


def test_a_growth_budget_blames_the_leak(before, tmp_path):
    leaky = job(tmp_path / "leaky.jsonl", {10: 30}, leak=4096)
    mempool("check", "--growth", "0", before)
    mempool("check", "--growth", "4K", leaky)
    text = mempool("check", "--growth", "4095", "--peak", "1G", leaky, status=1).stdout
    assert text.startswith("FAILED") and "train.py:90 in log" in text


def test_a_rise_is_held_to_a_share_or_a_size_on_whichever_device(before, tmp_path):
    after = job(tmp_path / "after.jsonl", {10: 40, 11: 50}, dev=1)
    for rise, status in [("5.5%", 0), ("5%", 1), ("10M", 0), ("9 MiB", 1)]:
        mempool("check", "--baseline", before, "--rise", rise, after, status=status)
    (check,) = mempool_json("check", "--baseline", before, after, status=1)["checks"]
    assert [(line["number"], line["bytes"]) for line in check["lines"]] == [(10, 10 * MIB)]
    mempool("check", "--baseline", after, before)


def test_every_rank_must_keep_the_budget(tmp_path):
    for rank, size in enumerate([10, 30, 20]):
        trace = Trace(rank=rank, pid=rank + 1)
        trace.alloc(size * MIB, "train.py:1")
        trace.save(tmp_path / f"{rank}.jsonl")
    (check,) = mempool_json("check", "--peak", "25M", tmp_path, status=1)["checks"]
    assert check["process"]["rank"] == 1


def test_a_check_never_passes_for_want_of_evidence(before, tmp_path):
    empty = Trace().save(tmp_path / "empty.jsonl")
    short = job(tmp_path / "short.jsonl", {10: 1}, leak=MIB, steps=2)
    failed = Trace()
    failed.alloc(MIB, "train.py:1")
    failed.event("oom", "train.py:2", dev=0, mem="device", size=2**40)
    cases = {
        "ran out of memory": ["--peak", "1G", failed.save(tmp_path / "failed.jsonl", status=1)],
        "no budget": [before],
        "needs --baseline": ["--rise", "5%", before],
        "not a rise": ["--baseline", before, "--rise", "5", before],
        "uses no device memory": ["--peak", "1G", empty],
        "uses no pinned memory": ["--peak", "1G", "--memory", "pinned", before],
        "the baseline uses no": ["--baseline", empty, before],
        "too short": ["--growth", "0", short],
    }
    for cause, arguments in cases.items():
        assert cause in mempool("check", *arguments, status=2).stderr


@pytest.mark.parametrize("fault", ["no end", "torn", "signal", "lines lost", "empty neighbour"])
def test_a_run_that_was_not_seen_whole_passes_only_with_partial(fault, before, tmp_path):
    lines = before.read_text().splitlines(keepends=True)
    if fault == "no end":
        lines.pop()
    elif fault == "torn":
        lines.append('{"ev":"alloc","t"')
    elif fault == "signal":
        lines[-1] = lines[-1].replace('"status":0', '"status":134')
    elif fault == "lines lost":
        lines.remove([line for line in lines if '"ev":"alloc"' in line][-1])
    else:
        (tmp_path / "other.jsonl").touch()
    before.write_text("".join(lines))
    for path in tmp_path.iterdir():
        os.utime(path, (2**31, 2**31))
    for budget in (["--peak", "1G"], ["--held", "1G"], ["--baseline", before]):
        done = mempool("check", *budget, tmp_path, status=2)
        assert done.stdout == "" and "--partial" in done.stderr
    assert len(mempool_json("check", "--peak", "1G", "--partial", tmp_path)["doubts"]) == 1
    assert "only part of" in mempool("check", "--peak", "1M", tmp_path, status=1).stdout


def test_an_older_run_is_not_judged_for_one_whose_trace_is_empty(before, tmp_path):
    (tmp_path / "killed.jsonl").touch()
    os.utime(tmp_path / "killed.jsonl", (2**32, 2**32))
    for budget in ("1M", "1G"):
        said = mempool("check", "--peak", budget, "--partial", tmp_path, status=2).stderr
        assert "killed.jsonl" in said


def test_a_process_too_short_to_judge_does_not_hide_behind_a_clean_one(before, tmp_path):
    short, idle = Trace(pid=2), Trace(pid=3).save(tmp_path / "idle.jsonl")
    mempool("check", "--growth", "0", before, idle)
    short.alloc(MIB, "other.py:1")
    short = short.save(tmp_path / "short.jsonl")
    assert "pid 2" in mempool("check", "--growth", "0", before, short, status=2).stderr
    mempool("check", "--growth", "0", "--partial", before, short)
    mempool("check", "--growth", "0", "--partial", short, idle, status=2)


@pytest.mark.parametrize("memory", ["managed", "pinned", "host"])
def test_every_kind_of_memory_is_judged_or_named(memory, before, tmp_path):
    trace = Trace()
    trace.alloc(MIB, "train.py:1")
    for _ in range(20):
        trace.alloc(10 * MIB, "train.py:2", mem=memory)
        trace.step()
    path = trace.save(tmp_path / "leaky.jsonl")
    assert mempool_json("check", "--growth", "0", path, status=1)["checks"][0]["mem"] == memory
    for budget in (["--peak", "2M"], ["--baseline", before]):
        done = mempool("check", *budget, path, status=1 if memory == "managed" else 0)
        assert memory in done.stdout
    (check,) = mempool_json("check", "--peak", "2M", "--memory", "device", path)["checks"]
    assert (check["judged"], check["not_judged"]) == (["device"], [memory])


def test_check_says_which_run_it_judged_and_its_age(tmp_path):
    trace = Trace(unix_ns=time.time_ns() - 50 * 3600 * 10**9)
    trace.alloc(MIB, "train.py:1")
    trace.save(tmp_path / "old.jsonl", status=3)
    text = " ".join(mempool("check", "--peak", "1G", tmp_path).stdout.split())
    assert re.search(r"50\.\d\d h ago: python train.py, in .*old.jsonl", text)
    assert "exited with status 3" in text


def test_a_broken_budget_is_told_though_another_cannot_be_judged(tmp_path):
    short = job(tmp_path / "short.jsonl", {10: 1}, steps=2)
    result = mempool("check", "--peak", "1M", "--growth", "0", short, status=1)
    assert "train.py:1 in build" in result.stdout and "growth" not in result.stdout
    assert "too short" in result.stderr


def test_names_from_the_program_stay_text(tmp_path):
    trace = Trace()
    for _ in range(8):
        trace.free(trace.alloc(9 * MIB, "\x1b[2J%s.py:1 in a\nb"))
        trace.alloc(MIB, "\x1b]0;x\x07.py:2")
        trace.step()
    path, empty = trace.save(tmp_path / "a.jsonl"), Trace().save(tmp_path / "b.jsonl")
    for arguments in (["spikes"], ["leaks"], ["diff", empty], ["check", "--peak", "1"]):
        text = mempool(*arguments, path, status=None).stdout
        assert ".py" in text and "\x1b" not in text and "\x07" not in text


def test_diff_says_which_run_ran_out_of_memory(before, tmp_path):
    trace = Trace()
    trace.alloc(100 * MIB, "train.py:1")
    trace.begin("oom", 900 * MIB, "train.py:2", block=0)
    died = trace.save(tmp_path / "died.jsonl", status=1)
    assert "the run after ran out of memory" in mempool("diff", before, died).stderr
    assert mempool("diff", before, trace.save(tmp_path / "lived.jsonl")).stderr == ""


def test_a_few_pinned_bytes_are_left_out_of_the_text(tmp_path):
    trace = Trace()
    trace.alloc(100 * MIB, "train.py:1")
    trace.alloc(4, "train.py:2", mem="pinned")
    path = trace.save(tmp_path / "a.jsonl")
    assert "pinned" not in mempool("diff", path, path).stdout + mempool("spikes", path).stdout
    assert len(mempool_json("diff", path, path)["memory"]) == 2


def test_diff_gives_long_names_whole(tmp_path):
    names = [f"src/{part}/{'deep/' * 20}layers.py:7 in Attention.forward" for part in "ab"]
    for size, side in enumerate(["before", "after"], 1):
        trace = Trace()
        for name in names:
            trace.alloc(size * MIB, name)
        trace.save(tmp_path / side)
    text = " ".join(mempool("diff", tmp_path / "before", tmp_path / "after").stdout.split())
    assert all(name in text for name in names)


def test_a_line_never_breaks_between_a_number_and_its_unit(tmp_path):
    for length in range(1, 30):
        trace = Trace(host="h" * length)
        trace.alloc(3 * MIB, "a.py:1")
        text = mempool("check", "--peak", "1M", trace.save(tmp_path / "t.jsonl"), status=1).stdout
        assert "3.00 MiB" in text and "2.00 MiB over" in text.replace("MiB\n", "MiB ")
        assert "1.00 MiB" in text
