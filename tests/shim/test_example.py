"""The demo's program, which checks its own results."""

import pytest
from harness import BUILD, mempool_json, run


@pytest.mark.parametrize(("pool", "least_hit_rate"), [("fine", 0.9), ("round", 0.9), ("off", 0)])
def test_batches_of_varying_length_come_out_right_and_reuse_blocks(tmp_path, pool, least_hit_rate):
    done = run([BUILD / "examples/batches"], cwd=tmp_path, MEMPOOL_POOL=pool)
    assert done.stdout.endswith(": 0 wrong\n")
    stats = mempool_json("stats", cwd=tmp_path)
    assert stats["allocs"] == 400
    assert stats["hit_rate"] >= least_hit_rate
