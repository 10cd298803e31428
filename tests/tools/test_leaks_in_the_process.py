"""mempool leaks: growth outside the memory in use, and traces that can't support an all-clear."""

import sys

import pytest
from harness import MEMPOOL, ROOT, mempool, mempool_json
from sample_runs import report_of
from traces import GIB, MIB, Trace

sys.path.append(str(ROOT / "bench"))
from answers import score  # noqa: E402

DEVICE = {"dev": 0, "mem": "device"}
SEGMENT = {"owner": "torch", "framework": True}


def loop(each_step, steps=40):
    trace = Trace()
    trace.event("context", **DEVICE, addr=1, size=500 * MIB)
    for step in range(steps):
        trace.free(trace.alloc(MIB, "job.py:5"))
        each_step(trace, step)
        trace.step()
    return trace


def judged(trace, folder, *flags, status=0):
    path = trace.save(folder / "a.jsonl", status)
    (process,) = mempool_json("leaks", *flags, path)["processes"]
    return process


def growth(process):
    lines = [line for memory in process["memory"] for line in memory["lines"]]
    return [(line["kind"], line["number"], line["bytes_per_step"]) for line in lines]


@pytest.mark.parametrize("destroys", [False, True])
def test_streams_that_are_never_destroyed_are_growth(destroys, tmp_path):
    def make_stream(trace, step):
        for kind in ["code", "code_free"][: 1 + destroys]:
            trace.event(kind, "job.py:9", **DEVICE, addr=1, size=MIB, via="stream")

    process = judged(loop(make_stream), tmp_path)
    assert growth(process) == ([] if destroys else [("driver", 9, MIB)])
    mempool("check", "--growth", "0", tmp_path, status=0 if destroys else 1)


def test_streams_that_are_destroyed_at_the_end_are_blamed_on_their_line_alone(tmp_path):
    trace, stream = Trace(), {**DEVICE, "addr": 1, "size": MIB}
    for _ in range(40):
        trace.event("code", "job.py:9", **stream, via="stream")
        trace.step()
    for _ in range(40):
        trace.event("code_free", "job.py:9", **stream, via="stream")
        trace.event("code", **stream, via="pool")
    assert growth(judged(trace, tmp_path)) == [("driver", 9, MIB)]
    check = mempool("check", "--growth", "0", tmp_path, status=1)  # though it allocates no block
    assert "(streams)" in check.stdout


@pytest.mark.parametrize(
    ("mib_by_step", "verdict"),
    [
        ([2, 0, 2, 0, 2], "unknown"),
        ([8, 0, 4, 0, 10, 0], "unknown"),
        ([0, 6, 2, 14, 4], "unknown"),
        ([8, 4, 2, 0, 0, 0], "none"),
        ([2, 0, 2, 0, 2, *[0] * 20], "none"),
    ],
)
def test_a_few_gains_that_go_on_to_the_end_get_no_all_clear(mib_by_step, verdict, tmp_path):
    def load(trace, step):
        if size := mib_by_step[step] * MIB:
            trace.event("code", "job.py:9", **DEVICE, addr=1, size=size, via="module")

    assert judged(loop(load, len(mib_by_step)), tmp_path)["verdict"] == verdict


def test_a_chance_repeat_late_in_a_run_hides_no_growth(tmp_path):
    trace, held = Trace(), []
    for turn in range(300):
        if turn in (220, 247, 275, 291):
            trace.free(*held)
            held = [trace.alloc(GIB, "job.py:6")]
        for _ in range(4):
            trace.free(trace.alloc(GIB, "job.py:5"))
        size = (10 if 275 <= turn < 291 else 2) * MIB
        trace.event("code", "job.py:9", **DEVICE, addr=1, size=size, via="module")
    process = judged(trace, tmp_path)
    assert process["steps"]["count"] == 4  # the first has three quarters of the run
    assert process["verdict"] in ("grows", "unknown")


@pytest.mark.parametrize(("steps", "verdict"), [(4, "unknown"), (5, "none")])
def test_an_all_clear_takes_five_steps(steps, verdict, tmp_path):
    assert judged(loop(lambda trace, step: None, steps), tmp_path)["verdict"] == verdict


def test_modules_pile_up_after_the_last_free(tmp_path):
    trace = Trace()
    for call in range(14):
        for line in [1, 2, 3, 4, 5, 6, 4, 5, 6] * (call < 3):
            trace.free(trace.alloc(MIB, f"tune.py:{line}"))
        trace.t += 300_000_000
        trace.event("code", "job.py:9", **DEVICE, addr=1, size=16 * MIB, via="module")
    for _ in range(14):
        trace.event("code_free", "job.py:9", **DEVICE, addr=1, size=16 * MIB, via="module")
    assert [line[:2] for line in growth(judged(trace, tmp_path))] == [("driver", 9)]


@pytest.mark.parametrize("releases", [False, True])
@pytest.mark.parametrize(("via", "advice"), [("pool", "PoolDestroy"), ("graph", "cudaFreeAsync")])
def test_what_the_driver_reserves_is_growth(via, advice, releases, tmp_path):
    def reserve(trace, step):
        fields = {**DEVICE, "addr": 0, "size": 32 * MIB, "via": via}
        if via == "graph":
            trace.event("map", "job.py:9", **fields, block=32 * MIB)
        trace.event("acquire", **fields)
        if via == "pool":
            trace.free([trace.begin("alloc", MIB, "job.py:9", via=via)])
        if releases:
            trace.event("release", **fields)

    process = judged(loop(reserve), tmp_path)
    assert growth(process) == ([] if releases else [("driver_pools", 9, 32 * MIB)])
    assert releases or advice in mempool("leaks", tmp_path).stdout


def test_a_driver_pool_that_follows_its_blocks_is_no_growth(tmp_path):
    def longer_input(trace, step):
        trace.event("acquire", **DEVICE, addr=0, size=32 * MIB, via="pool")
        trace.free([trace.begin("alloc", (step + 1) * 32 * MIB, "job.py:9", via="pool")])

    process = judged(loop(longer_input), tmp_path)
    assert not growth(process)
    assert [each["line"]["number"] for each in process["temporaries"]] == [9]


def test_graphs_that_are_kept_get_advice_on_graphs(tmp_path):
    def capture(trace, step):
        _, segment = trace.alloc(20 * MIB, "job.py:9", **SEGMENT, capture=True)
        trace.free(trace.tensor(MIB, "job.py:9", addr=segment["addr"], capture=True))

    judged(loop(capture), tmp_path)
    assert "private pool" in " ".join(mempool("leaks", tmp_path).stdout.split())


def test_gradients_that_pile_up_with_their_graph_get_advice_on_create_graph(tmp_path):
    def keep(trace, step):
        for line in (7, 8, 9):
            trace.tensor(MIB, f"job.py:{line}", backward=line == 9)

    judged(loop(keep), tmp_path)
    text = mempool("leaks", tmp_path).stdout
    assert "create_graph" in text and "item()" not in text


@pytest.mark.parametrize(("steps", "verdict"), [(10, "unknown"), (1000, "none")])
def test_a_busy_loop_before_the_steps_is_set_up_only_if_it_is_short(steps, verdict, tmp_path):
    trace = Trace()
    for _ in range(60):
        trace.free(*[trace.alloc(MIB, "eval.py:5") for _ in range(4)])
        trace.alloc(MIB, "eval.py:9")
    for _ in range(steps):
        trace.free(trace.alloc(MIB, "train.py:5"))
        trace.step()
    assert judged(trace, tmp_path)["verdict"] == verdict


@pytest.mark.parametrize(("weights_mib", "verdict"), [(10, "unknown"), (400, "none")])
def test_a_last_phase_that_makes_the_peak_gives_no_all_clear(weights_mib, verdict, tmp_path):
    trace = loop(lambda trace, step: step or trace.alloc(weights_mib * MIB, "job.py:1"))
    trace.free(*[trace.alloc(4 * MIB, "job.py:20") for _ in range(100)])
    assert judged(trace, tmp_path)["verdict"] == verdict


@pytest.mark.parametrize("keeps_tensors", [False, True])
def test_a_cache_is_growth_of_its_own_only_if_its_tensors_are_level(keeps_tensors, tmp_path):
    def new_segment(trace, step):
        _, segment = trace.alloc(20 * MIB, "job.py:9", **SEGMENT)
        tensor = trace.tensor(20 * MIB, "job.py:9", addr=segment["addr"])
        trace.free(*[] if keeps_tensors else [tensor])

    kind = "in_use" if keeps_tensors else "framework_cache"
    assert growth(judged(loop(new_segment), tmp_path)) == [(kind, 9, 20 * MIB)]


def test_memory_that_only_the_driver_counts_is_growth(tmp_path):
    def sample(trace, step):
        trace.event("usage", **DEVICE, size=(500 + 2 * step) * MIB, block=GIB)

    assert growth(judged(loop(sample), tmp_path)) == [("unexplained", 0, 2 * MIB)]


def test_a_buffer_that_two_lines_regrow_in_turn_is_growth(tmp_path):
    buffer = []

    def regrow(trace, step):
        for line in (8, 9):
            buffer.append(trace.alloc((step + 1) * MIB, f"job.py:{line}"))
            trace.free(*buffer[:-1], trace.alloc(MIB, "job.py:6"))
            del buffer[:-1]

    assert growth(judged(loop(regrow), tmp_path)) == [("in_use", 9, MIB)]


def test_a_small_doubt_hides_no_growth_of_the_total(tmp_path):
    kept = {}

    def regrow(trace, name, mib, line):
        old, kept[name] = kept.get(name), trace.alloc(mib * MIB, f"job.py:{line}")
        trace.free(*[old] if old else [])

    def step_once(trace, step):
        regrow(trace, "results", 8 * (step + 1), 100 + step % 2)
        if step in (0, 30, 70):
            regrow(trace, "workspace", 8 + step // 5, 9)

    ((_, line, rate),) = growth(judged(loop(step_once, 100), tmp_path))
    assert line in (100, 101) and rate == pytest.approx(8 * MIB, rel=0.05)


def test_the_blocks_of_a_framework_give_no_all_clear(tmp_path):
    def preallocate(trace, step):
        if step == 0:
            trace.alloc(GIB, "job.py:1", owner="jax", framework=True)

    process = judged(loop(preallocate), tmp_path)
    assert (process["verdict"], process["blind_spots"]) == ("unknown", ["only_blocks"])
    assert "ALLOCATOR=platform" in mempool("check", "--growth", "0", tmp_path, status=2).stderr
    kinds = [found["kind"] for found in report_of(tmp_path)["processes"][0]["detail"]["findings"]]
    assert "unknown" in kinds and "steady" not in kinds


@pytest.mark.parametrize("sees_tensors", [False, True])
def test_pytorch_needs_its_own_tensors_beside_another_frameworks_arrays(sees_tensors, tmp_path):
    def use_both(trace, step):
        if step == 0:
            _, ours = trace.alloc(GIB, "job.py:1", owner="jax", framework=True, segment=True)
            trace.tensor(MIB, "job.py:2", addr=ours["addr"], owner="jax")
            _, theirs = trace.alloc(GIB, "job.py:3", **SEGMENT)
            if sees_tensors:
                trace.tensor(MIB, "job.py:3", addr=theirs["addr"])

    assert judged(loop(use_both), tmp_path)["blind_spots"] == ["only_blocks"] * (not sees_tensors)


def test_the_limit_is_not_the_room_of_the_drivers_memory(tmp_path):
    trace = Trace(limit=GIB)
    for _ in range(40):
        trace.free(trace.alloc(MIB, "job.py:5"))
        trace.event("code", "job.py:9", **DEVICE, addr=1, size=MIB, via="module")
        trace.step()
    assert judged(trace, tmp_path)["memory"][0]["room_bytes"] > 70 * GIB


def test_a_trace_with_no_end_gives_no_all_clear(tmp_path):
    process = judged(loop(lambda trace, step: None), tmp_path, status=None)
    assert (process["verdict"], process["blind_spots"]) == ("unknown", ["not_whole"])
    mempool("check", "--growth", "0", "--partial", tmp_path)


def test_there_is_no_autograd_graph_without_a_backward_pass(tmp_path):
    def keep(trace, step):
        for line in range(1, 6):
            trace.tensor(MIB, f"model.py:{line} in forward", "serve.py:3")

    process = judged(loop(keep), tmp_path, "--stacks")
    (memory,) = process["memory"]
    assert len(memory["lines"]) == 5 and not memory["retained_graph"]
    assert memory["lines"][0]["stack"] == ["model.py:1 in forward", "serve.py:3 in main"]
    text = mempool("leaks", "--stacks", tmp_path).stdout
    assert "autograd" not in text and "serve.py:3" in text


@pytest.mark.parametrize("trains", [False, True])
def test_one_line_of_tensors_gets_the_ways_to_keep_them_unawares(trains, tmp_path):
    def keep(trace, step):
        trace.free(trace.tensor(MIB, "job.py:8", backward=trains))
        trace.tensor(MIB, "job.py:9")

    judged(loop(keep), tmp_path)
    text = mempool("leaks", tmp_path).stdout
    assert "slice" in text and ("detached" in text) == trains


def test_no_shape_of_the_benchmark_gets_the_opposite_answer(tmp_path):
    right = 0
    for index, shape in enumerate(shapes := score.GROUPS["First set of shapes"]):
        outcomes = score.score(MEMPOOL, shape, range(index, index + 1), tmp_path)
        assert not outcomes["all-clear"] and not outcomes["fails"], shape.__name__
        right += outcomes["found"] + outcomes["passes"]
    assert right >= 0.85 * len(shapes)


def under_a_sawtooth_of_any_period(job):
    garbage, period = [], job.dice.randint(8, 50)
    for step in job.loop(period * job.dice.randint(7, 16)):
        garbage.append(job.alloc(2 * MIB, 20))
        if step % period == period - 1:
            job.free(*garbage[:-1])
            garbage.clear()


def regrown_by_any_factor(job):
    factor, vector = job.dice.choice([1.25, 1.5, 2]), job.alloc(8 * MIB, 20)
    for step in job.loop(job.dice.randint(150, 600)):
        if (step + 1) * MIB > vector.size:
            old, vector = vector, job.alloc(vector.size * factor, 21)
            job.work(40)
            job.free(old)


def in_the_last_steps_of_a_phase(job):
    start = job.dice.randint(280, 295)
    for step in job.loop(300):
        for _ in range(4 * (step > start)):
            job.leak(MIB)


def as_each_of_three_epochs_begins(job):
    for step in job.loop(3 * (period := job.dice.randint(20, 80))):
        for _ in range(5 * (step % period == 0)):
            job.leak(MIB)


@pytest.mark.parametrize(
    "shape",
    [
        under_a_sawtooth_of_any_period,
        regrown_by_any_factor,
        in_the_last_steps_of_a_phase,
        as_each_of_three_epochs_begins,
    ],
)
def test_a_leak_of_which_summaries_show_few_gains_gets_no_all_clear(shape, tmp_path):
    settings = [setting for setting in score.SETTINGS if setting.summaries]
    for seed in (0, 1, 3, 19, 58, 69, 99):
        score.play(shape, seed, settings[seed % 4]).save(path := tmp_path / "a.jsonl")
        (process,) = mempool_json("leaks", path)["processes"]
        assert process["verdict"] in ("grows", "unknown"), seed


def larger_each_step(job):
    for step in job.loop():
        job.free(job.alloc((20 + step) * MIB, 20))


def larger_under_noise(job):
    for step in job.loop(1000):
        job.free(job.alloc((20 + step) * MIB * job.dice.uniform(0.9, 1), 20))


def more_each_step(job):
    for step in job.loop(120):
        job.free(*[job.alloc(16 * MIB, 20) for _ in range(1 + step // 2)])


def larger_up_to_a_bound(job):
    for step in job.loop(300):
        job.free(job.alloc((20 + min(step, 180)) * MIB, 20))


def larger_within_each_request(job):
    for _ in job.loop(40):
        for token in range(job.dice.randint(5, 60)):
            job.free(job.alloc((20 + token) * MIB, 20))


@pytest.mark.parametrize("setting", score.SETTINGS[::3])
@pytest.mark.parametrize(
    ("shape", "rises"),
    [
        (larger_each_step, True),
        (larger_under_noise, True),
        (more_each_step, True),
        (larger_up_to_a_bound, False),
        (larger_within_each_request, False),
    ],
)
def test_temporaries_that_keep_growing_get_no_all_clear(shape, rises, setting, tmp_path):
    score.play(shape, 1, setting).save(path := tmp_path / "a.jsonl")
    (process,) = mempool_json("leaks", path)["processes"]
    assert process["verdict"] == ("unknown" if rises else "none")
    if rises:
        reason = mempool("check", "--growth", "0", path, status=2).stderr
        lines = [each["line"]["number"] for each in process["temporaries"]]
        assert setting.summaries or (lines == [20] and "keeps rising" in reason)
