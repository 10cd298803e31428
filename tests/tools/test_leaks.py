"""mempool leaks: what is a leak, and what only looks like one."""

import random

import pytest
from harness import mempool, mempool_json
from traces import GIB, KIB, MIB, Trace


def job(each_step, steps=60, marks=False, **start):
    """A healthy training loop with batches of varying size, which also calls `each_step`."""
    trace, dice, state = Trace(**start), random.Random(7), None
    trace.tensor(GIB, "train.py:1 in build")
    output = trace.tensor(MIB, "train.py:8")
    for step in range(steps):
        size = dice.randrange(1, 50) * MIB
        activations = [trace.tensor(size, f"model.py:{i} in forward") for i in range(1, 6)]
        earlier, output = output, trace.tensor(size, "train.py:8")
        gradient = trace.tensor(GIB, "train.py:9", backward=True)
        state = state or trace.tensor(2 * GIB, "train.py:10")
        each_step(trace, step)
        trace.free(gradient, earlier, *activations)
        if marks:
            trace.step()
    return trace


def leaks_of(trace, folder):
    (process,) = mempool_json("leaks", trace.save(folder / "a.jsonl"))["processes"]
    return process


def rates(memory):
    return [(line["number"], line["bytes_per_step"]) for line in memory["lines"]]


def leak(size, line=20, when=lambda step: True):
    return lambda trace, step: when(step) and trace.tensor(size, f"train.py:{line}")


@pytest.mark.parametrize("steps", [6, 60, 700])
@pytest.mark.parametrize("marks", [False, True])
def test_a_leak_has_its_line_rate_and_steps_left(steps, marks, tmp_path):
    (memory,) = leaks_of(job(leak(3 * MIB), steps, marks), tmp_path)["memory"]
    peak = mempool_json("spikes", tmp_path)["processes"][0]["memory"][0]["peak_bytes"]
    assert rates(memory) == [(20, 3 * MIB)]
    assert memory["steps_left"] == pytest.approx((80 * GIB - peak) / (3 * MIB), abs=1)
    assert not memory["retained_graph"]
    assert "grows by 3.00 MiB a step, at train.py:20" in mempool("leaks", tmp_path).stdout


def test_steps_left_count_up_to_the_limit(tmp_path):
    (memory,) = leaks_of(job(leak(10 * MIB), limit=8 * GIB), tmp_path)["memory"]
    assert 300 < memory["steps_left"] < 350


@pytest.mark.parametrize(
    ("when", "share"), [(lambda step: step % 10 == 0, 0.1), (lambda step: step > 60, 1)]
)
def test_a_leak_may_be_occasional_or_start_late(when, share, tmp_path):
    (memory,) = leaks_of(job(leak(MIB, when=when), 100), tmp_path)["memory"]
    assert rates(memory) == [(20, pytest.approx(share * MIB, rel=0.1))]


def test_a_leak_shows_beside_a_varying_block_of_the_same_line(tmp_path):
    (memory,) = leaks_of(job(leak(4 * MIB, line=8), 100), tmp_path)["memory"]
    assert rates(memory) == [(8, pytest.approx(4 * MIB, rel=0.1))]


def test_one_block_that_is_regrown_every_step_is_a_leak(tmp_path):
    history = []

    def concatenate(trace, step):
        history.append(trace.tensor((step + 1) * KIB, "train.py:20"))
        trace.free(*history[:-1])
        del history[:-1]

    assert rates(leaks_of(job(concatenate), tmp_path)["memory"][0]) == [(20, KIB)]


@pytest.mark.parametrize("full_at", [0, 10, 50])
def test_weights_state_and_a_cache_that_fills_are_not_leaks(full_at, tmp_path):
    trace = job(leak(MIB, when=lambda step: step < full_at), 100)
    assert leaks_of(trace, tmp_path)["memory"] == []
    assert mempool("leaks", tmp_path).stdout.startswith("No leaks")


@pytest.mark.parametrize("seed", range(5))
def test_a_cache_with_an_entry_for_each_shape_is_not_a_leak(seed, tmp_path):
    dice, seen = random.Random(seed), set()

    def is_new(step):
        shape = dice.randrange(40)
        return shape not in seen and not seen.add(shape)

    assert leaks_of(job(leak(MIB, when=is_new), 250), tmp_path)["memory"] == []


def test_forward_lines_that_grow_together_are_a_retained_graph(tmp_path):
    def keep_graph(trace, step):
        for line in range(1, 6):
            trace.tensor(line * MIB, f"model.py:{line} in forward")

    (memory,) = leaks_of(job(keep_graph), tmp_path)["memory"]
    assert memory["retained_graph"] and all(line["in_graph"] for line in memory["lines"])
    assert memory["bytes_per_step"] == 15 * MIB
    assert "`total += loss`" in " ".join(mempool("leaks", tmp_path).stdout.split())


@pytest.mark.parametrize("marks", [False, True])
def test_growth_that_is_freed_in_bursts_is_a_reference_cycle(marks, tmp_path):
    garbage = []

    def make_cycle(trace, step):
        garbage.append(trace.tensor(2 * MIB, "train.py:20"))
        if step % 12 == 11:
            trace.free(*garbage)
            garbage.clear()

    (memory,) = leaks_of(job(make_cycle, 70, marks), tmp_path)["memory"]
    (sawtooth,) = memory["freed_in_bursts"]
    assert memory["lines"] == []
    assert (sawtooth["number"], sawtooth["bytes_per_step"], sawtooth["bursts"]) == (20, 2 * MIB, 5)
    assert "reference cycle" in " ".join(mempool("leaks", tmp_path).stdout.split())


@pytest.mark.parametrize(("steps", "first"), [(100, 86), (2000, 1985)])
def test_a_leak_of_the_last_few_steps_is_found(steps, first, tmp_path):
    trace = job(leak(GIB, when=lambda step: step >= first), steps)
    assert rates(leaks_of(trace, tmp_path)["memory"][0]) == [(20, GIB)]
    mempool("check", "--growth", "1M", tmp_path, status=1)


@pytest.mark.parametrize(
    ("until", "verdict", "status"),
    [(0, "none", 0), (40, "levels_off", 0), (60, "unknown", 2), (97, "grows", 1)],
)
def test_growth_that_stops_must_stay_level_for_long_enough(until, verdict, status, tmp_path):
    process = leaks_of(job(leak(MIB, when=lambda step: step < until), 100, marks=True), tmp_path)
    assert process["verdict"] == verdict
    levelled = [(line["live_bytes"], line["until_step"]) for line in process["levelled_off"]]
    assert levelled == [(40 * MIB, 39)] * (verdict == "levels_off")
    mempool("check", "--growth", "0", tmp_path, status=status)


def test_a_total_that_is_reset_each_epoch_shows_in_the_second(tmp_path):
    graphs = []

    def add_loss(trace, step):
        graphs.append(trace.tensor(MIB, "train.py:20"))
        if step == 49:
            trace.free(*graphs)

    (memory,) = leaks_of(job(add_loss, 90), tmp_path)["memory"]
    assert [sawtooth["number"] for sawtooth in memory["freed_in_bursts"]] == [20]
    assert "`total += loss`" in " ".join(mempool("leaks", tmp_path).stdout.split())


@pytest.mark.parametrize("marks", [False, True])
@pytest.mark.parametrize("keeps_graph", [False, True])
def test_an_evaluation_after_the_last_step_is_judged_too(marks, keeps_graph, tmp_path):
    trace = job(lambda trace, step: None, marks=marks)
    for _ in range(40):
        frames = [(f"model.py:{i} in forward", "train.py:40 in evaluate") for i in range(1, 6)]
        activations = [trace.tensor(5 * MIB, *stack) for stack in frames]
        if not keeps_graph:
            trace.free(*activations)
    found = leaks_of(trace, tmp_path)["memory"]
    assert [(memory["retained_graph"], len(memory["lines"])) for memory in found] == (
        [(True, 5)] if keeps_graph else []
    )
    mempool("check", "--growth", "0", tmp_path, status=1 if keeps_graph else 0)
    mempool("check", "--growth", "1G", tmp_path, status=2 if keeps_graph else 0)


def server(leak_share):
    trace, dice, in_flight = Trace(), random.Random(3), []
    for _ in range(100):
        trace.tensor(10 * MIB, "serve.py:1 in load")
    for request in range(3000):
        trace.t += 10**8
        in_flight.append(trace.tensor(dice.randrange(1, 99) * MIB, f"ops.py:{dice.randrange(9)}"))
        while len(in_flight) > dice.randrange(1, 12):
            trace.free(in_flight.pop(dice.randrange(len(in_flight))))
        if dice.random() < leak_share:
            trace.tensor(MIB, "serve.py:20 in log")
        if request < 500 and dice.random() < 0.2:
            trace.tensor(MIB, "serve.py:30 in cache")
    return trace


def test_a_server_without_steps_is_judged_over_time(tmp_path):
    assert leaks_of(server(0), tmp_path)["memory"] == []
    process = leaks_of(server(0.1), tmp_path)
    (memory,) = process["memory"]
    assert (process["steps"]["source"], process["judged_over"]) == ("none", "time")
    assert rates(memory) == [(20, None)]
    assert memory["bytes_per_second"] == pytest.approx(MIB, rel=0.2)
    assert memory["left_ns"] == pytest.approx(memory["room_bytes"] / MIB * 10**9, rel=0.2)


@pytest.mark.parametrize(("steps", "marks"), [(2, True), (3, False)])
def test_a_run_of_a_few_steps_is_too_short_to_tell(steps, marks, tmp_path):
    assert leaks_of(job(leak(MIB), steps, marks), tmp_path)["judged_over"] is None
    assert "too short" in mempool("leaks", tmp_path).stdout


@pytest.mark.parametrize("steps", [1, 2])
def test_the_layers_of_a_step_or_two_are_not_steps_that_leak(steps, tmp_path):
    trace = Trace()
    for _ in range(steps):
        saved = [trace.tensor(5 * MIB, f"model.py:{i % 4 + 1} in forward") for i in range(96)]
        for activation in reversed(saved):
            trace.free(trace.tensor(MIB, "train.py:5", backward=True), activation)
    process = leaks_of(trace, tmp_path)
    assert (process["steps"]["source"], process["memory"]) == ("none", [])
    assert "too short" in mempool("leaks", tmp_path).stdout


def test_the_layers_of_a_few_uneven_steps_are_not_steps(tmp_path):
    trace = Trace()
    for layers in (96, 96, 192, 96, 144):
        saved = [trace.tensor(5 * MIB, f"model.py:{i % 4 + 1} in forward") for i in range(layers)]
        for activation in reversed(saved):
            trace.free(trace.tensor(MIB, "train.py:5", backward=True), activation)
    assert leaks_of(trace, tmp_path)["steps"]["count"] <= 5


def summarise(trace, seconds, steps, live, never_frees=None):
    """A summary in which each line of `live` has that many MiB, in blocks of one."""
    trace.t = seconds * 10**9
    place, total = {"dev": 0, "mem": "device"}, sum(live.values()) * MIB
    stacks = {line: trace.stack(line) for line in live}
    levels = {"held": 0, "live": 0, "tensor": total, "used": total}
    trace.event("account", **place, **levels)
    for peak in ("tensor_peak", "used_peak"):
        trace.event("moment", of=peak, **place, **levels | {"tensor": 64 * GIB, "used": 64 * GIB})
    for line, blocks in live.items():
        allocs = blocks if line == never_frees else steps
        site = {"level": "tensor", "stack": stacks[line], "owner": "torch", "allocs": allocs}
        trace.event("site", **place, **site, bytes=blocks * MIB, count=blocks)
    trace.event("summary", kind="totals", lines=3 + len(live), steps=steps)


def test_a_week_in_summary_still_shows_its_leak(tmp_path):
    trace, dice = Trace(), random.Random(5)
    trace.event("gap", why="limit")
    for seconds in (int(60 * 1.3**i) for i in range(36)):
        live = {
            "train.py:20": seconds // 20,
            "train.py:30 in cache": min(seconds // 10, 2000),
            "model.py:1 in forward": dice.randrange(500),
        }
        summarise(trace, seconds, 2 * seconds, live)
    for exiting in (1, 2):
        summarise(trace, seconds + exiting, 2 * seconds, dict.fromkeys(live, 0))
    process = leaks_of(trace, tmp_path)
    assert process["judged_over"] == "summaries"
    assert rates(process["memory"][0]) == [(20, pytest.approx(MIB / 40, rel=0.01))]
    assert "in summary" in mempool("leaks", tmp_path).stdout


@pytest.mark.parametrize(("late_mib", "verdict"), [(0, "none"), (700, "unknown")])
def test_a_leak_that_begins_in_the_last_summary_gets_no_all_clear(late_mib, verdict, tmp_path):
    trace = Trace()
    trace.event("gap", why="limit")
    for hour in range(1, 31):
        live = {"train.py:3": 100} | ({"train.py:20": late_mib} if hour == 30 else {})
        summarise(trace, 3600 * hour, 3600 * hour, live, never_frees="train.py:20")
    (process,) = mempool_json("leaks", trace.save(tmp_path / "a.jsonl"))["processes"]
    assert process["verdict"] == verdict


def test_a_leak_shows_in_summaries_that_are_the_lesser_part_of_a_run(tmp_path):
    trace = Trace()
    for _ in range(100):
        trace.t += 10**9
        trace.free(trace.tensor(MIB, "train.py:8"))
        trace.step()
    trace.event("gap", why="limit")
    for seconds in range(105, 180, 5):
        summarise(trace, seconds, seconds, {"train.py:20": 10 * (seconds - 100)})
    assert rates(leaks_of(trace, tmp_path)["memory"][0]) == [(20, 10 * MIB)]


def test_the_rank_that_leaks_comes_first(tmp_path):
    for rank in range(3):
        trace = job(leak(MIB, when=lambda step, rank=rank: rank == 2), rank=rank, pid=rank + 1)
        trace.save(tmp_path / f"{rank}.jsonl")
    text = mempool("leaks", tmp_path).stdout
    assert "rank 2: 60 steps" in text and "1 of 3 processes has a finding" in text


@pytest.mark.parametrize(("first_day", "last_day"), [(2, 7), (3, 7), (2, 4)])
@pytest.mark.parametrize("noise", [1, 50])
def test_a_leak_may_begin_days_into_summaries_that_thin_out(first_day, last_day, noise, tmp_path):
    trace, day, seconds, dice = Trace(), 86400, 1, random.Random(1)
    trace.event("gap", why="limit")
    while (seconds := seconds + 1 + seconds // 32) < 7 * day:
        leaked = max(0, min(seconds, last_day * day) - first_day * day) // 100
        live = {f"train.py:{line}": dice.randrange(noise) for line in range(1, 21)}
        live["train.py:20"] += leaked
        summarise(trace, seconds, seconds, live)
    found = [rates(memory) for memory in leaks_of(trace, tmp_path)["memory"]]
    assert found == ([[(20, pytest.approx(MIB / 100, rel=0.05))]] if last_day == 7 else [])


def test_a_few_blocks_of_one_pass_are_not_called_a_leak(tmp_path):
    trace = Trace()
    for size in (16 * KIB, 128 * MIB, 128 * MIB, 512):
        trace.tensor(size, "train.py:2")
    assert leaks_of(trace, tmp_path)["verdict"] == "unknown"


@pytest.mark.parametrize(("rest_s", "verdict"), [(0, "unknown"), (60, "none")])
def test_a_loop_that_only_allocates_is_set_up_only_if_something_follows(rest_s, verdict, tmp_path):
    trace = Trace()
    for line in range(10, 20):
        trace.free(trace.tensor(MIB, f"start.py:{line}"))
    kept = [trace.tensor(8 * MIB, "train.py:2") for _ in range(40)]
    trace.t += rest_s * 10**9
    trace.free(*kept)
    assert leaks_of(trace, tmp_path)["verdict"] == verdict


def other_work(trace, line=30, turns=200):
    for _ in range(turns):
        trace.free(trace.tensor(MIB, f"train.py:{line}"), trace.tensor(KIB, f"train.py:{line + 1}"))


@pytest.mark.parametrize("work_before", [False, True])
@pytest.mark.parametrize("freed", ["before the work", "after the work", "never"])
@pytest.mark.parametrize(
    ("sizes_mib", "is_clear"), [([8] * 40, False), (range(40, 80), False), ([12, 4, 16] * 13, True)]
)
def test_a_loop_that_only_allocates_and_is_followed_by_work_passes_only_as_layers(
    sizes_mib, is_clear, freed, work_before, tmp_path
):
    trace = Trace()
    other_work(trace, 10, 50 * work_before)
    kept = [trace.tensor(size * MIB, "train.py:2") for size in sizes_mib]
    trace.free(*kept * (freed == "before the work"))
    other_work(trace)
    trace.free(*kept * (freed == "after the work"))
    assert leaks_of(trace, tmp_path)["verdict"] == ("none" if is_clear else "unknown")
    mempool("check", "--growth", "0", tmp_path, status=0 if is_clear else 2)


def test_marks_show_that_equal_blocks_are_set_up(tmp_path):
    trace = Trace()
    for _ in range(40):
        trace.tensor(8 * MIB, "train.py:2")
    for _ in range(20):
        other_work(trace, turns=1)
        trace.step()
    assert leaks_of(trace, tmp_path)["verdict"] == "none"


def test_a_short_first_phase_that_works_and_keeps_its_results_gets_no_all_clear(tmp_path):
    trace = Trace()
    for _ in range(40):
        other_work(trace, 10, turns=2)
        trace.tensor(8 * MIB, "train.py:2")
    other_work(trace, turns=1000)
    assert leaks_of(trace, tmp_path)["verdict"] in ("unknown", "grows")


@pytest.mark.parametrize(("lost_in", "verdict"), [(0, "none"), (9, "unknown"), (150, "unknown")])
@pytest.mark.parametrize("marks", [False, True])
def test_one_lost_block_gets_no_all_clear_after_the_warm_up(lost_in, verdict, marks, tmp_path):
    def lose_one(trace, step):
        block = trace.tensor(8 * MIB, "train.py:20")
        trace.free(*[block] * (step != lost_in))

    assert leaks_of(job(lose_one, 300, marks), tmp_path)["verdict"] == verdict
    text = " ".join(mempool("leaks", tmp_path).stdout.split())
    assert ("left a block or two behind, 8.00 MiB in all" in text) == (verdict == "unknown")


def test_set_up_is_told_from_a_leak_among_thousands_of_stacks(tmp_path):
    """Past 4,096, the stacks that show where the loops are count in groups."""
    trace = Trace()
    for _ in range(40):
        trace.alloc(MIB, "model.py:1")
    for _ in range(6):
        for line in range(4200):
            trace.free(trace.alloc(512, f"graph.py:{line + 1}"))
        trace.alloc(MIB, "train.py:7")
    (found,) = mempool_json("leaks", trace.save(tmp_path / "t.jsonl"))["processes"][0]["memory"]
    assert [(line["file"], line["number"]) for line in found["lines"]] == [("train.py", 7)]
