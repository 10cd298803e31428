"""Real PyTorch with its tensors on the arena."""

import pytest
from on_gpu import of_kind, python, run_both_ways, run_on_gpu, torchrun, traces_in

REPLACED = {"MEMPOOL_REPLACE_TORCH_ALLOCATOR": "on"}


@pytest.mark.parametrize(
    ("launch", "program"),
    [(python, "torch_eager.py"), (python, "torch_compiled.py"), (torchrun, "torch_ddp.py")],
    ids=["eager", "reduce-overhead", "nccl"],
)
def test_results_are_identical(launch, program, tmp_path):
    plain, replaced = run_both_ways(lambda: launch(program), tmp_path, **REPLACED)
    assert plain.strip()
    assert replaced == plain
    blocks = [block for events in traces_in(tmp_path) for block in of_kind(events, "alloc")]
    assert any(block.get("owner") == "torch" and block.get("hit") for block in blocks)


def test_statistics_errors_streams_and_graphs(tmp_path):
    done = run_on_gpu(python("torch_replaced.py"), tmp_path, MEMPOOL_LIMIT="2G", **REPLACED)
    assert done.stdout == ""  # it names the checks that failed


def test_losses_are_identical_under_a_plan(tmp_path):
    command = python("torch_planned.py")
    plain, planned = run_both_ways(lambda: command, tmp_path, MEMPOOL_PLAN="auto", **REPLACED)
    assert plain.strip()
    assert planned == plain
