"""Real programs on the arena give the same results, and hold what `mempool replay` says."""

import pytest
from harness import BUILD, mempool_json
from on_gpu import python, run_both_ways, run_on_gpu, torchrun


@pytest.mark.parametrize(
    ("command", "settings"),
    [
        (lambda: torchrun("torch_ddp.py"), {}),
        (
            lambda: python("torch_eager.py"),
            {"MEMPOOL_FREE": "barrier", "PYTORCH_NO_CUDA_MEMORY_CACHING": 1},
        ),
    ],
    ids=["nccl", "tensors"],
)
def test_pytorch_is_identical_on_the_arena(command, settings, tmp_path):
    plain, on_arena = run_both_ways(command, tmp_path, MEMPOOL_POOL="arena", **settings)
    assert plain.strip()
    assert on_arena == plain


def test_replay_gives_what_the_arena_held(tmp_path):
    done = run_on_gpu([BUILD / "examples/batches"], tmp_path, MEMPOOL_POOL="arena")
    assert "using fine" not in done.stderr
    replayed = mempool_json("replay", "--pool", "arena", cwd=tmp_path, sim=False)
    real = mempool_json("stats", cwd=tmp_path, sim=False)
    assert replayed["peak_held_bytes"] == pytest.approx(real["peak_held_bytes"], rel=0.01)
