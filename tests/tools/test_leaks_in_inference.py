"""mempool leaks: the layers of a model and the tokens of a generation repeat, but aren't steps."""

import pytest
from harness import mempool, mempool_json
from sample_runs import report_of
from traces import KIB, MIB, Trace

LINEAR = "/env/site-packages/torch/nn/modules/linear.py:106 in Linear.__init__"
MOVE = "/env/site-packages/torch/nn/modules/module.py:930 in _apply"
IMPORT = "<frozen importlib._bootstrap>:1360 in _find_and_load"
GENERATE = "serve.py:15 in main"


def leaks_of(trace, folder):
    (process,) = mempool_json("leaks", trace.save(folder / "a.jsonl"))["processes"]
    return process


def leaking(process):
    return [line["number"] for memory in process["memory"] for line in memory["lines"]]


def build(trace, *frames, layers=40):
    for _ in range(layers):
        for line, size in enumerate([4 * MIB, 4 * KIB, 16 * MIB, 16 * KIB], 1):
            trace.tensor(size, *frames, f"model.py:{line} in make", "serve.py:3 in main")


def generate(trace, tokens=50, layers=6, each_token=lambda: None, keeps_old=False):
    """With `keeps_old`, a token's blocks go only once the next has all of its own."""
    cache = {}
    for token in range(1, tokens + 1):
        old = []
        for layer in range(layers):
            for line in (30, 31):
                frame = f"/env/site-packages/models/gpt.py:{line} in forward"
                old += [cache[layer, line]] if token > 1 else []
                cache[layer, line] = trace.tensor(token * 8 * KIB, frame, GENERATE)
                while old and not keeps_old:
                    trace.free(old.pop())
        trace.free(trace.tensor(MIB, "/env/site-packages/models/gpt.py:90 in logits", GENERATE))
        trace.free(*old)
        each_token()
    return cache.values()


@pytest.mark.parametrize(
    "frames",
    [[LINEAR], [MOVE], [IMPORT], ["model.py:8 in __init__", "model.py:9 in Model.__init__"]],
)
def test_a_run_that_only_builds_a_model_is_too_short_to_tell(frames, tmp_path):
    trace = Trace()
    build(trace, *frames)
    process = leaks_of(trace, tmp_path)
    assert (process["judged_over"], process["memory"]) == (None, [])
    assert "little but build a model" in mempool("leaks", tmp_path).stdout
    mempool("check", "--growth", "0", tmp_path, status=2)


@pytest.mark.parametrize("frames", [[], ["log.py:8 in Record.__init__"], ["job.py:8", IMPORT]])
def test_the_same_blocks_from_any_other_loop_are_a_leak(frames, tmp_path):
    trace = Trace()
    build(trace, *frames)
    assert leaking(leaks_of(trace, tmp_path))


def test_a_short_leak_shows_after_a_large_model_was_built(tmp_path):
    trace = Trace()
    build(trace, LINEAR, layers=200)
    for _ in range(20):
        trace.free(trace.tensor(MIB, "serve.py:19 in main"))
        trace.tensor(KIB, "serve.py:20 in main")
    assert leaking(leaks_of(trace, tmp_path)) == [20]


def test_a_model_that_is_built_for_each_request_and_kept_is_a_leak(tmp_path):
    trace = Trace()
    for _ in range(20):
        build(trace, LINEAR, layers=1)
        trace.free(*(trace.tensor(MIB, f"model.py:{line} in forward") for line in (20, 21)))
    assert sorted(leaking(leaks_of(trace, tmp_path))) == [1, 2, 3, 4]


@pytest.mark.parametrize("keeps_old", [False, True])
@pytest.mark.parametrize("tokens", [12, 300])
def test_the_cache_of_one_generation_is_named_and_is_no_leak(tokens, keeps_old, tmp_path):
    trace = Trace()
    build(trace, LINEAR)
    generate(trace, tokens, keeps_old=keeps_old)
    process = leaks_of(trace, tmp_path)
    (cache,) = process["caches"]
    assert process["memory"] == []
    assert (cache["line"]["number"], cache["blocks"]) == (15, pytest.approx(12, abs=2))
    assert cache["live_bytes"] == pytest.approx(12 * tokens * 8 * KIB, rel=0.2)
    text = " ".join(mempool("leaks", tmp_path).stdout.split())
    assert text.startswith("Can't tell") and "key-value cache" in text
    findings = report_of(tmp_path)["processes"][0]["detail"]["findings"]
    assert {finding["kind"] for finding in findings} <= {"unknown", "spike"}
    said = mempool("check", "--growth", "0", tmp_path, status=2).stderr
    assert "cache or a leak" in said and GENERATE in said


@pytest.mark.parametrize("generations", [2, 3, 10])
def test_a_few_generations_are_no_leak(generations, tmp_path):
    trace = Trace()
    for _ in range(generations):
        trace.free(*generate(trace))
    assert leaks_of(trace, tmp_path)["memory"] == []


def test_a_leak_shows_beside_the_cache_of_the_same_line(tmp_path):
    trace = Trace()
    frame = "/env/site-packages/models/gpt.py:95 in scores"
    generate(trace, each_token=lambda: trace.tensor(KIB, frame, GENERATE))
    process = leaks_of(trace, tmp_path)
    assert [memory["bytes_per_step"] for memory in process["memory"]] == [KIB]
    assert len(process["caches"]) == 1


def test_a_cache_that_outlives_marked_steps_is_a_leak(tmp_path):
    trace = Trace()
    generate(trace, each_token=trace.step)
    assert leaking(leaks_of(trace, tmp_path)) == [15]


def test_results_that_are_joined_for_ever_are_a_leak(tmp_path):
    trace, joined = Trace(), {}
    for batch in range(1, 60):
        trace.free(trace.tensor(MIB, "eval.py:9"))
        for line in range(20, 25):
            old, joined[line] = joined.get(line), trace.tensor(batch * KIB, f"eval.py:{line}")
            trace.free(*[old] if old else [])
    assert sorted(leaking(leaks_of(trace, tmp_path))) == [20, 21, 22, 23, 24]


@pytest.mark.parametrize("passes", [1, 8])
def test_the_activations_of_a_first_forward_pass_are_no_leak(passes, tmp_path):
    trace = Trace()
    call = "/env/site-packages/torch/nn/modules/module.py:1750 in _call_impl", "train.py:9"
    for _ in range(passes):
        trace.tensor(MIB, "model.py:3 in forward", *call)
        for _ in range(32):
            trace.free(trace.tensor(MIB, "model.py:5 in forward", *call))
            trace.tensor(8 * MIB, "model.py:6 in forward", *call)
    assert leaks_of(trace, tmp_path)["verdict"] == ("unknown" if passes == 1 else "grows")
