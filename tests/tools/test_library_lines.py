"""A model from a package is one line of the user's, so reports also say where in the package."""

import random

import pytest
from harness import mempool, mempool_json
from traces import MIB, Trace

PACKAGES = "/env/lib/python3.12/site-packages/"
LINEAR = PACKAGES + "torch/nn/modules/linear.py:134 in forward"
MLP = PACKAGES + "transformers/llama.py:176 in MLP.forward"
LOSS = PACKAGES + "transformers/loss.py:55 in loss"
CALL = "train.py:20"


def forward_pass():
    trace = Trace()
    trace.tensor(5 * MIB, LINEAR, MLP, CALL)
    trace.tensor(3 * MIB, LOSS, CALL)
    trace.tensor(2 * MIB, LINEAR, "train.py:30")
    trace.tensor(MIB, "hooks.py:4", MLP, CALL)
    return trace


def amounts(lines):
    return [(line["number"], line["bytes"] // MIB) for line in lines]


def test_peak_ranks_the_users_lines_and_the_librarys(tmp_path):
    path = forward_pass().save(tmp_path / "a")
    (peak,) = mempool_json("peak", path)["peaks"]
    assert amounts(peak["lines"]) == [(20, 8), (30, 2), (4, 1)]
    assert amounts(peak["library_lines"]) == [(176, 5), (55, 3)]
    assert "  transformers/llama.py:176 in MLP.forward" in mempool("peak", path).stdout


def test_a_failure_says_where_in_the_library_it_was(tmp_path):
    trace = forward_pass()
    trace.begin("oom", 9 * MIB, LOSS, CALL, block=0)
    failure = mempool_json("peak", trace.save(tmp_path / "a", status=1))["failure"]
    assert (failure["request"]["number"], failure["request"]["library_line"]["number"]) == (20, 55)
    assert amounts(failure["library_lines"]) == [(176, 5), (55, 3)]


def test_the_flag_puts_library_lines_in_place_of_the_calls(tmp_path):
    (peak,) = mempool_json("peak", "--library-lines", forward_pass().save(tmp_path / "a"))["peaks"]
    assert amounts(peak["lines"]) == [(176, 5), (55, 3), (30, 2), (4, 1)]
    assert peak["library_lines"] == []


def test_a_leak_names_the_library_line_that_grows_not_the_largest(tmp_path):
    trace = Trace()
    trace.tensor(900 * MIB, LOSS, CALL)
    for _ in range(20):
        trace.tensor(MIB, LINEAR, MLP, CALL)
        trace.step()
    path = trace.save(tmp_path / "a")
    (leak,) = mempool_json("leaks", path)["processes"][0]["memory"][0]["lines"]
    assert (leak["number"], leak["library_line"]["number"]) == (20, 176)
    assert "transformers/llama.py:176" in mempool("leaks", path).stdout


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("leaks", [False, True])
def test_a_small_leak_shows_beside_the_varying_output_of_the_same_call(leaks, seed, tmp_path):
    trace, dice, output = Trace(), random.Random(seed), []
    for _ in range(30):
        earlier, size = output, dice.randrange(10, 50) * MIB
        output = [
            trace.tensor(size, f"{PACKAGES}transformers/cache.py:{line}", CALL)
            for line in range(1, 9)
            for _ in range(dice.randrange(1, 9))
        ]
        if leaks:
            trace.tensor(MIB, LINEAR, MLP, CALL)
        trace.free(*earlier)
        trace.step()
    found = mempool_json("leaks", trace.save(tmp_path / "a"))["processes"][0]["memory"]
    assert [(each["bytes_per_step"], each["retained_graph"]) for each in found] == [
        (MIB, False)
    ] * leaks
