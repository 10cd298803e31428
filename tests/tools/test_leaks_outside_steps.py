"""mempool leaks: a loop outside the steps may keep its results, or only convert a model."""

import random

import pytest
from harness import mempool, mempool_json
from traces import GIB, MIB, Trace

LAYERS = [12 * MIB, 4 * MIB, 16 * MIB, 16 * MIB] * 6


def build(trace, sizes=LAYERS):
    return [trace.tensor(size, "train.py:1") for size in sizes]


def train(trace, allocations=400, marks=True, steps=10):
    for _ in range(steps):
        for _ in range(allocations // 4):
            trace.free(*[trace.tensor(line * MIB, f"model.py:{line}") for line in range(1, 5)])
        if marks:
            trace.step()


def evaluate(trace, batches=100, size=16 * MIB, temporaries=2, after_batch=lambda batch: None):
    outputs = []
    for batch in range(batches):
        scratch = [trace.tensor(MIB, f"eval.py:{line}") for line in range(1, temporaries + 1)]
        outputs.append(trace.tensor(size, "eval.py:20"))
        trace.free(*scratch)
        after_batch(batch)
    return outputs


def judged(trace, folder):
    (process,) = mempool_json("leaks", trace.save(folder / "a.jsonl"))["processes"]
    return process


@pytest.mark.parametrize(("temporaries", "steps_after"), [(0, 0), (1, 0), (2, 0), (2, 10), (5, 10)])
def test_an_evaluation_shorter_than_two_steps_gets_no_all_clear(temporaries, steps_after, tmp_path):
    trace = Trace()
    build(trace)
    train(trace)
    evaluate(trace, temporaries=temporaries)
    train(trace, steps=steps_after)
    assert judged(trace, tmp_path)["verdict"] == "unknown"
    assert "eval.py:20" in mempool("check", "--growth", "0", tmp_path, status=2).stderr


def test_nor_does_one_that_keeps_its_outputs_in_each_of_two_epochs(tmp_path):
    trace = Trace()
    build(trace)
    for _ in range(2):
        train(trace)
        evaluate(trace)
    assert judged(trace, tmp_path)["verdict"] == "unknown"


def test_marking_its_batches_as_advised_gives_the_rate(tmp_path):
    trace = Trace()
    build(trace)
    train(trace)
    evaluate(trace, after_batch=lambda batch: trace.step())
    (line,) = judged(trace, tmp_path)["memory"][0]["lines"]
    assert (line["number"], line["bytes_per_step"]) == (20, 16 * MIB)


def test_a_short_evaluation_that_drops_its_outputs_passes(tmp_path):
    trace = Trace()
    build(trace)
    train(trace)
    trace.free(*evaluate(trace))
    train(trace)
    assert judged(trace, tmp_path)["verdict"] == "none"


def test_a_last_pass_that_keeps_a_little_for_each_layer_passes(tmp_path):
    trace = Trace()
    build(trace)
    train(trace)
    evaluate(trace, batches=32, size=MIB)
    assert judged(trace, tmp_path)["verdict"] == "none"


def converted(sizes, marks, steps_after, frees_old=True):
    trace = Trace()
    model = build(trace, sizes)
    train(trace, 8, marks, 100)
    for old, size in zip(model, sizes, strict=True):
        scratch = [trace.tensor(size, f"quantize.py:{line}") for line in (1, 2)]
        trace.tensor(size // 4, "quantize.py:3")
        trace.tensor(size // 256, "quantize.py:4")
        trace.free(*scratch, *[old] * frees_old)
    train(trace, 8, marks, steps_after)
    return trace


@pytest.mark.parametrize("marks", [False, True])
@pytest.mark.parametrize("steps_after", [0, 500])
def test_converting_a_model_to_smaller_blocks_is_no_leak(marks, steps_after, tmp_path):
    assert judged(converted(LAYERS, marks, steps_after), tmp_path)["verdict"] == "none"
    assert judged(converted([16 * MIB] * 24, marks, steps_after), tmp_path)["verdict"] == "unknown"


@pytest.mark.parametrize("marks", [False, True])
def test_the_same_loop_grows_if_the_old_blocks_stay(marks, tmp_path):
    assert judged(converted(LAYERS, marks, 0, frees_old=False), tmp_path)["verdict"] == "grows"


@pytest.mark.parametrize("at", [10, 30, 50, 70, 90])
def test_one_large_release_does_not_excuse_a_leak(at, tmp_path):
    trace = Trace()
    cache = trace.tensor(8 * GIB, "train.py:2")
    train(trace, 8)
    evaluate(trace, after_batch=lambda batch: batch == at and trace.free(cache))
    assert judged(trace, tmp_path)["verdict"] == "grows"


@pytest.mark.parametrize("seed", range(10))
def test_nor_do_larger_blocks_that_come_and_go(seed, tmp_path):
    trace, dice, sessions = Trace(), random.Random(seed), []

    def churn(batch):
        sessions.append(trace.tensor(dice.randint(1, 256) * MIB, "serve.py:5"))
        while len(sessions) > dice.randint(0, 12):
            trace.free(sessions.pop(dice.randrange(len(sessions))))

    train(trace, 8)
    evaluate(trace, size=MIB, after_batch=churn)
    assert judged(trace, tmp_path)["verdict"] == "grows"
