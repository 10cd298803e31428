"""The driver's own memory is told apart by kind and line, and subtracted when it is destroyed."""

import sys
from pathlib import Path

import pytest
from harness import ROOT, mempool, mempool_json, read_events, run

MIB = 2**20
PROGRAM = Path(__file__).with_name("driver_memory.py")
RACES = PROGRAM.with_name("driver_memory_races.py")
SIMULATED = {"SIMGPU_SLAB_OBJECTS": 4, "SIMGPU_CONTEXT_BYTES": "100M"}
SIMULATED["MEMPOOL_POOL"] = "off"  # or the arena's own event would take a slab


def record(tmp_path, case, program=PROGRAM, **settings):
    path = tmp_path / f"{case}.jsonl"
    done = run([sys.executable, program, case], MEMPOOL_TRACE=path, **SIMULATED | settings)
    return path, done.stderr


def module_charges(path):
    return [e["size"] for e in read_events(path) if e["ev"] == "code" and e["via"] == "module"]


def ledger_at_end(path):
    return mempool_json("stats", path)["processes"][0]["memory"][0]["ledger_at_end"]


def shares_at_end(path):
    ledger = ledger_at_end(path)
    assert ledger["remainder_bytes"] == 0
    return {name: size / MIB for name, size in ledger["shares"].items() if size}


@pytest.mark.parametrize("limit", ["none", 0], ids=["events", "summaries"])
@pytest.mark.parametrize(
    "case, expected",
    [
        ("destroyed_streams", {"driver_reuse": 20}),
        ("events", {"events": 20}),
        ("graphs", {"graphs": 8}),
        ("modules", {"modules": 20}),
        ("libraries", {"modules": 10}),
        ("local_memory", {"modules": 2, "local_memory": 256}),
    ],
)
def test_each_kind_has_what_is_not_destroyed(tmp_path, case, expected, limit):
    path, _ = record(tmp_path, case, MEMPOOL_TRACE_LIMIT=limit)
    assert shares_at_end(path) == {"context": 100} | expected


@pytest.mark.parametrize(
    "case, advice",
    [
        ("streams", "reuse streams"),
        ("modules", "unload"),
        ("contexts", "fewer contexts"),
        ("", "local arrays"),
    ],
)
def test_the_driver_running_out_for_itself_is_diagnosed(tmp_path, case, advice):
    path = tmp_path / "a.jsonl"
    command = [sys.executable, PROGRAM, f"endless_{case}" if case else "local_memory"]
    done = run(command, status=1, MEMPOOL_TRACE=path, SIMGPU_MEMORY="250M", **SIMULATED)
    assert "out of memory: a driver call found no room" in done.stderr
    failure = mempool_json("peak", path)["failure"]
    assert failure["cause"] == "driver" and advice in failure["advice"]


@pytest.mark.parametrize(
    "beside, pool", [("blocks", "off"), ("trims", "fine"), ("trims", "arena"), ("a_pool", "off")]
)
def test_another_threads_blocks_are_not_charged_to_a_module(tmp_path, beside, pool):
    """Such a charge would also hide as much of the growth that follows it."""
    path, _ = record(
        tmp_path,
        f"modules_beside_{beside}",
        RACES,
        MEMPOOL_POOL=pool,
        PYTHONPATH=ROOT / "tools/python",
    )
    truth = 300 * 2 * MIB
    excess = 100 * MIB if pool == "arena" else 0  # its small chunks may slip in; no block may
    assert sum(module_charges(path)) <= truth + excess
    ledger = ledger_at_end(path)
    found = ledger["shares"]["modules"] + ledger["remainder_bytes"]
    assert truth - 2 * MIB <= found <= truth + 2 * MIB + excess
    assert mempool_json("leaks", path)["processes"][0]["verdict"] in ("grows", "unknown")


@pytest.mark.parametrize(
    "beside", ["a_pool_that_grows_and_shrinks", "a_pool_that_is_destroyed", "a_graph_launch"]
)
def test_the_drivers_pools_are_not_charged_to_a_module(tmp_path, beside):
    path, _ = record(tmp_path, f"module_beside_{beside}", RACES)
    assert sum(module_charges(path)) <= 2 * MIB
    assert ledger_at_end(path)["remainder_bytes"] <= 2 * MIB


def test_a_thread_that_reuses_its_pool_hides_no_module(tmp_path):
    path, _ = record(tmp_path, "modules_beside_a_warm_pool", RACES)
    assert module_charges(path) == [34 * MIB] * 20


@pytest.mark.parametrize("limit", ["none", 0], ids=["events", "summaries"])
def test_a_wrong_charge_is_taken_back_and_hides_no_growth(tmp_path, limit):
    path, _ = record(tmp_path, "modules_after_a_wrong_charge", RACES, MEMPOOL_TRACE_LIMIT=limit)
    ledger = ledger_at_end(path)
    assert sum(ledger["shares"].values()) + ledger["remainder_bytes"] == (100 + 2 + 100) * MIB
    assert ledger["shares"]["modules"] >= 94 * MIB  # the first three only show the excess


def test_a_thread_that_stays_in_the_driver_hides_no_module(tmp_path):
    path, _ = record(tmp_path, "modules_beside_a_stalled_request", RACES)
    assert shares_at_end(path) == {"context": 100, "modules": 40}


def test_a_context_that_is_closing_takes_no_true_charge_with_it(tmp_path):
    path, _ = record(tmp_path, "modules_beside_a_closing_context", RACES)
    ledger = ledger_at_end(path)
    assert (ledger["shares"]["modules"], ledger["remainder_bytes"]) == (260 * MIB, 6 * MIB)


@pytest.mark.parametrize("limit", ["none", 0], ids=["events", "summaries"])
def test_blocks_that_share_a_page_are_counted_once(tmp_path, limit):
    path, _ = record(tmp_path, "modules_after_shared_pages", MEMPOOL_TRACE_LIMIT=limit)
    assert mempool_json("stats", path)["driver_allocs"] == 80
    assert shares_at_end(path) == {"context": 100, "program": 80, "modules": 20}


def test_a_reset_takes_all(tmp_path):
    assert shares_at_end(record(tmp_path, "reset")[0]) == {}


def test_slabs_are_charged_to_the_line_that_keeps_its_streams(tmp_path):
    path, _ = record(tmp_path, "streams")
    (result,) = mempool_json("check", "--process", "150M", path, status=1)["checks"]
    (streams,) = [line for line in result["lines"] if line["what"] == "streams"][:1]
    assert result["found_bytes"] == 200 * MIB
    assert streams["bytes"] == pytest.approx(100 * MIB, rel=0.03)
    assert streams["function"] == "leaks_one"
    mempool("check", "--process", "200M", path)


def test_every_command_shows_local_memory(tmp_path):
    path, exit_line = record(tmp_path, "local_memory")
    assert "358.00 MiB for the whole process" in exit_line
    other, _ = record(tmp_path, "modules")
    for command in (["peak"], ["stats"], ["spikes"], ["diff", other]):
        text = " ".join(mempool(*command, path).stdout.split())
        assert "whole process" in text
        assert "256.00 MiB" in text
        assert "local memory" in text
    assert "local memory: 256.00 MiB" in mempool("report", "-o", "-", path).stdout
