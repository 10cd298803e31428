"""spikes, diff and leaks, on real PyTorch."""

from pathlib import Path

import pytest
from harness import MEMPOOL, ROOT, mempool_json, run
from optimizer_example import EXAMPLE, OPTIMIZERS, assert_diff_shows_what_spikes_predicted

PYTHON = ROOT / ".deps/torch/bin/python"
GROWTH = Path(__file__).with_name("growth.py")


def record(trace, *program):
    command = [MEMPOOL, "run", "--host", "--trace", trace, PYTHON, *program]
    return run(command, cwd=trace.parent, shim=False, sim=False).stdout


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_diff_shows_the_drop_that_spikes_predicted(optimizer, tmp_path):
    before, after = tmp_path / "before.jsonl", tmp_path / "after.jsonl"
    losses = record(before, EXAMPLE, optimizer), record(after, EXAMPLE, optimizer, "--in-place")
    assert_diff_shows_what_spikes_predicted(optimizer, before, after, losses)


def leaks_of(habit, folder):
    record(folder / "trace.jsonl", GROWTH, habit)
    (process,) = mempool_json("leaks", folder / "trace.jsonl")["processes"]
    assert process["steps"]["count"] in (39, 40)
    return process["memory"]


def test_weights_and_optimizer_state_are_not_leaks(tmp_path):
    assert leaks_of("healthy", tmp_path) == []


def test_adding_up_losses_is_a_retained_graph(tmp_path):
    (host,) = leaks_of("graph", tmp_path)
    assert host["retained_graph"]
    assert {line["function"] for line in host["lines"]} == {"Model.forward"}


def test_a_reference_cycle_is_freed_in_bursts(tmp_path):
    (host,) = leaks_of("cycle", tmp_path)
    assert host["lines"] == []
    assert [line["function"] for line in host["freed_in_bursts"]] == ["keep_in_cycle"]


@pytest.mark.parametrize("generations", [0, 1, 2])
def test_building_a_model_and_its_key_value_cache_are_not_leaks(generations, tmp_path):
    record(tmp_path / "trace.jsonl", GROWTH.with_name("inference.py"), generations)
    (process,) = mempool_json("leaks", tmp_path / "trace.jsonl")["processes"]
    assert process["memory"] == []
    if generations == 0:
        assert process["judged_over"] is None
    if generations == 1:
        assert sum(cache["blocks"] for cache in process["caches"]) == pytest.approx(24, abs=2)
