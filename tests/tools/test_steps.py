"""Steps without marks, in programs that compile them: after autotuning, or as a CUDA graph."""

import pytest
from harness import mempool_json
from traces import KIB, MIB, Trace

ADAM = "/env/site-packages/torch/optim/adam.py:700 in _multi_tensor_adam"


def ask(command, trace, folder):
    (process,) = mempool_json(command, trace.save(folder / "a.jsonl"))["processes"]
    return process


def rates(trace, folder):
    memories = ask("leaks", trace, folder)["memory"]
    return {line["number"]: line["bytes_per_step"] for m in memories for line in m["lines"]}


def autotune(trace, kernels, line=1):
    for _ in range(kernels):
        trace.free(trace.alloc(KIB, f"tuner.py:{line}"), trace.alloc(KIB, f"tuner.py:{line + 1}"))
        for _ in range(55):
            trace.free(trace.alloc(MIB, f"tuner.py:{line + 2}"))


def jitted_loop(trace, steps, keeps):
    """One stack makes the scratch block, the output and the new parameters."""
    state = []
    for step in range(steps):
        sizes = (320 if step % 11 == 9 else 192, 32)  # XLA may hand out more than was asked for
        scratch, output = (trace.alloc(size * MIB, "train.py:17") for size in sizes)
        old, state = state, [trace.alloc(size, "train.py:17") for size in [MIB, 8 * KIB] * 10]
        trace.free(scratch, *old, *([] if keeps else [output]))


@pytest.mark.parametrize("keeps", [False, True])
@pytest.mark.parametrize(("kernels", "steps"), [(0, 40), (7, 40), (7, 15), (20, 80)])
def test_a_jitted_loop_gives_the_steps_and_the_unit(kernels, steps, keeps, tmp_path):
    trace = Trace()
    autotune(trace, kernels)
    jitted_loop(trace, steps, keeps)
    assert steps - 2 <= ask("spikes", trace, tmp_path)["steps"]["count"] <= steps
    assert rates(trace, tmp_path) == ({17: 32 * MIB} if keeps else {})


def test_a_short_loop_at_the_end_does_not_take_the_steps(tmp_path):
    trace = Trace()
    autotune(trace, 20)
    jitted_loop(trace, 15, keeps=False)
    assert ask("spikes", trace, tmp_path)["steps"]["count"] == 20


def test_a_block_that_one_stack_keeps_in_every_third_step_gives_no_unit(tmp_path):
    trace = Trace()
    for step in range(120):
        trace.free(trace.alloc(MIB, "train.py:17"), trace.alloc(2 * MIB, "train.py:17"))
        if step % 3 == 0:
            trace.alloc(3 * MIB, "train.py:17")
    assert rates(trace, tmp_path)[17] in (None, MIB)


@pytest.mark.parametrize("odd_epochs", [(1, 2, 3), (0, 1, 2, 3)], ids=["by chance", "last batch"])
def test_a_size_that_comes_once_an_epoch_does_not_make_it_a_step(odd_epochs, tmp_path):
    trace = Trace()
    for epoch in range(12):
        for step in range(30):
            size = 5 * MIB if step == 29 and epoch % 4 in odd_epochs else MIB
            trace.free(trace.alloc(size, "train.py:10"))
        outputs = [trace.alloc(4 * MIB, "train.py:17") for _ in range(6)]
        trace.free(*outputs[1:])
    assert rates(trace, tmp_path) == {17: None}


def graphed_training(steps, keeps=False):
    """The first step warms up, the second captures, and the others replay."""
    trace = Trace()
    for step in range(steps):
        batch = trace.tensor(64 * KIB, "train.py:35")
        for backward in (False, True) if step < 2 else ():
            frames = [f"graph{step}.py:{n + 100 * backward} in forward" for n in range(60)]
            blocks = [trace.tensor(MIB, at, capture=True, backward=backward) for at in frames]
            trace.free(*blocks)
        trace.free(trace.tensor(512, "train.py:38"), batch)
        trace.free(*[trace.tensor(MIB, ADAM, "train.py:39") for _ in range(20)])
        if keeps:
            trace.tensor(MIB, "train.py:40")
    return trace


@pytest.mark.parametrize("keeps", [False, True])
@pytest.mark.parametrize("steps", [9, 12, 30])
def test_steps_that_replay_a_graph_count_with_those_that_made_it(steps, keeps, tmp_path):
    trace = graphed_training(steps, keeps)
    assert ask("spikes", trace, tmp_path)["steps"]["count"] == steps
    assert list(rates(trace, tmp_path)) == ([40] if keeps else [])


@pytest.mark.parametrize("steps", range(2, 9))
def test_a_few_replays_never_clear_a_leak(steps, tmp_path):
    assert ask("leaks", graphed_training(steps, keeps=True), tmp_path)["verdict"] in (
        "grows",
        "unknown",
    )


@pytest.mark.parametrize(("keeps", "verdict"), [(False, "none"), (True, "unknown")])
@pytest.mark.parametrize("steps", [30, 400])
def test_a_busy_loop_before_the_training_is_still_judged(steps, keeps, verdict, tmp_path):
    trace = Trace()
    for _ in range(30):
        trace.free(*[trace.tensor(MIB, f"train.py:{line}") for line in range(1, 5)])
        features = trace.tensor(4 * MIB, "train.py:9")
        trace.free(*[] if keeps else [features])
    for _ in range(steps):
        outputs = [trace.tensor(MIB, f"net.py:{n} in forward", "train.py:30") for n in range(5)]
        grads = [trace.tensor(MIB, f"net.py:{n}", "train.py:31", backward=True) for n in range(5)]
        trace.free(*outputs, *grads)
    assert ask("leaks", trace, tmp_path)["verdict"] == verdict


def test_what_each_layer_keeps_in_the_first_step_is_set_up(tmp_path):
    trace = Trace()
    for step in range(30):
        outputs = [trace.tensor(MIB, "train.py:29")]
        for _ in range(24):
            for line in [1, 2] * (1 if step else 5):  # the first tries several algorithms
                trace.free(trace.tensor(MIB, f"net.py:{line} in forward", "train.py:30"))
            if step == 0:
                trace.tensor(MIB, "net.py:3 in forward", "train.py:30")
        for line in (2, 1):
            outputs += [trace.tensor(MIB, f"net.py:{line}", "train.py:31", backward=True)]
        trace.free(*outputs)
    assert ask("leaks", trace, tmp_path)["verdict"] == "none"
