"""What a profiler is given, as nvtx_spy.c sees it."""

import json

import pytest

MIB = 1 << 20


def spied(stage, script, *calls, **settings):
    done = stage.run(script, NVTX_INJECTION64_PATH=stage.programs / "nvtx_spy.so", **settings)
    seen = [json.loads(line) for line in done.stdout.splitlines()]
    assert {call["domain"] for call in seen} == {"mempool"}
    return [call for call in seen if call["call"] in calls]


def test_calls_are_nested_ranges_with_their_size(stage):
    calls = spied(stage, "alloc=4096 free alloc=4096", "push", "pop", MEMPOOL_POOL="fine")
    outline = " ".join(call.get("name", ")") for call in calls)
    assert outline == "alloc grow ) ) free wait ) ) alloc )"
    assert {call["payload"] for call in calls if call.get("name") in ("alloc", "free")} == {4096}


@pytest.mark.parametrize("trace", ["t.jsonl", "off"])
def test_large_blocks_get_a_range_for_their_life(stage, trace):
    script = f"alloc={MIB - 1} alloc={2 * MIB} alloc={3 * MIB} free"
    kept, freed, end = spied(stage, script, "start", "end", MEMPOOL_TRACE=trace)
    assert (kept["name"], kept["payload"]) == ("program", 2 * MIB)
    assert freed["payload"] == 3 * MIB
    assert (end["call"], end["id"]) == ("end", freed["id"])


def test_life_takes_the_name_of_the_innermost_scope(stage):
    script = f"scope=epoch alloc={MIB} scope=Eval alloc={MIB} scope=loss alloc={MIB}"
    epoch, evaluation, loss = spied(stage, script, "start")
    assert [epoch["name"], evaluation["name"], loss["name"]] == ["epoch", "Eval", "loss"]
    assert epoch["colour"] == evaluation["colour"] != loss["colour"]


def test_first_letter_picks_the_colour(stage):
    ranges = spied(stage, f"pairs=4 alloc={MIB} free alloc={2 * MIB} free", "push", "start")
    pairs = {(each["name"][0], each["colour"]) for each in ranges}
    letters, colours = map(set, zip(*pairs, strict=True))
    assert letters >= set("afgwp")
    assert len(pairs) == len(letters) == len(colours)
    assert all(colour >> 24 == 0xFF for colour in colours)


def test_counters_follow_live_and_held_bytes(stage):
    samples = spied(stage, f"alloc={2 * MIB} alloc={4 * MIB} free", "sample", MEMPOOL_POOL="off")
    for level in ("live", "held"):
        values = [each["value"] for each in samples if each["name"] == f"device 0 {level} bytes"]
        assert values == [2 * MIB, 6 * MIB, 2 * MIB]
