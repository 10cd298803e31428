"""The driver's own memory is told apart by kind and line, and subtracted when it is destroyed."""

import sys
from pathlib import Path

import pytest
from harness import mempool, mempool_json, run

MIB = 2**20
PROGRAM = Path(__file__).with_name("driver_memory.py")
SIMULATED = {"SIMGPU_SLAB_OBJECTS": 4, "SIMGPU_CONTEXT_BYTES": "100M"}
SIMULATED["MEMPOOL_POOL"] = "off"  # or the arena's own event would take a slab


def record(tmp_path, case, **settings):
    path = tmp_path / f"{case}.jsonl"
    done = run([sys.executable, PROGRAM, case], MEMPOOL_TRACE=path, **SIMULATED, **settings)
    return path, done.stderr


def shares_at_end(path):
    ledger = mempool_json("stats", path)["processes"][0]["memory"][0]["ledger_at_end"]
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
