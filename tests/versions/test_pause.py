"""Pause and resume under each release."""

import os

import pytest
from harness import MEMPOOL, ROOT, SANITIZED, SIM, read_events
from versions.real_torch import PYTHON

SMI = {"PATH": f"{SIM}:{os.environ['PATH']}"}


@pytest.mark.parametrize("pool", ["auto", "arena"])
def test_the_idle_cache_is_dropped(torch, pool, tmp_path):
    scenario = "the_idle_cache_is_dropped_and_no_other_gpu_is_touched"
    torch.call("paused", scenario, tmp_path, MEMPOOL_POOL=pool, **SMI)


def test_a_capture_is_refused_and_stays_whole(torch, tmp_path):
    scenario = "a_capture_is_refused_and_stays_whole"
    done = torch.call("paused", scenario, tmp_path, MEMPOOL_POOL="arena", **SMI)
    assert done.stdout == "refused\n"
    assert "it is capturing a CUDA graph" in done.stderr


def test_100_pauses_at_random_moments_change_no_result(torch, tmp_path):
    torch.needs(16, "run on the newest release only")
    count = 10 if SANITIZED else 100
    command = [PYTHON, ROOT / "tests/gpu/frameworks/torch_paused.py", "copies", MEMPOOL, count]
    gpu = SMI | {"SIMGPU_DELAY": "1ms", "SIMGPU_CONTEXT_BYTES": "20M"}
    done = torch.run(command, tmp_path, MEMPOOL_POOL="arena", **gpu)
    assert done.stdout.count("nothing is left on the GPU") == count // 5
    assert len(read_events(tmp_path, "resume")) == count
