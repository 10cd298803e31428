"""The pools in a real process, beside what `mempool replay` says of them."""

import pytest
from harness import BUILD, SIM, mempool, mempool_json, run

BATCHES = [BUILD / "examples/batches"]
TOTALS = ("allocs", "peak_live_bytes", "peak_held_bytes", "driver_allocs", "driver_bytes")


@pytest.mark.parametrize("pool", ["auto", "fine", "arena", "round", "naive", "off"])
def test_replay_of_an_unpooled_run_gives_the_totals_of_the_pooled_one(pool, tmp_path):
    run(BATCHES, MEMPOOL_POOL="off", MEMPOOL_TRACE=tmp_path / "off")
    run(BATCHES, MEMPOOL_POOL=pool, MEMPOOL_IDLE="never", MEMPOOL_TRACE=tmp_path / "pooled")
    replayed = mempool_json("replay", "--pool", pool, "--idle", "never", tmp_path / "off")
    real = mempool_json("stats", tmp_path / "pooled")
    if pool == "off":  # replay doesn't know which blocks the driver puts in one page
        real["driver_bytes"] = pytest.approx(real["driver_bytes"], rel=0.05)
    assert [replayed[total] for total in TOTALS] == [real[total] for total in TOTALS]


def test_replay_says_where_the_trace_is_in_summary(tmp_path):
    run(BATCHES, cwd=tmp_path, MEMPOOL_TRACE_LIMIT="20K")
    result = mempool_json("replay", "--pool", "fine", cwd=tmp_path)
    assert result["summary_stretches"] == 1
    assert 0 < result["allocs"] < mempool_json("stats", cwd=tmp_path)["allocs"]
    assert "in summary" in mempool("replay", cwd=tmp_path).stdout


def test_arena_on_an_old_driver_says_so_and_pools_as_fine(tmp_path):
    done = run(BATCHES, cwd=tmp_path, MEMPOOL_POOL="arena", LD_LIBRARY_PATH=SIM / "12.0")
    assert done.stderr.count("needs a driver for CUDA 12.5") == 1
    assert mempool_json("stats", cwd=tmp_path)["hit_rate"] > 0.9
