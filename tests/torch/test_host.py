"""`mempool run --host` on real PyTorch and NumPy, with no GPU."""

import re
from pathlib import Path

import pytest
from harness import MEMPOOL, ROOT, mempool, read_events, run

PROGRAM = Path(__file__).with_name("cpu_training.py")
TRAIN = [ROOT / ".deps/torch/bin/python", PROGRAM]


def line_of(comment):
    lines = PROGRAM.read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if line.endswith(f"# {comment}"))


@pytest.fixture(scope="module")
def plain_losses():
    return run(TRAIN, shim=False, sim=False).stdout


@pytest.fixture(scope="module", params=["", "libjemalloc.so.2"], ids=["glibc", "jemalloc"])
def traced(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("host")
    command = [MEMPOOL, "run", "--host", "--trace", "t.jsonl", *TRAIN]
    done = run(command, cwd=folder, shim=False, sim=False, LD_PRELOAD=request.param)
    return done, folder / "t.jsonl"


def allocations(trace):
    """Each with the user's own line."""
    lines = {stack["id"]: stack.get("line") for stack in read_events(trace, "stack")}
    return [each | {"line": lines.get(each.get("stack"))} for each in read_events(trace, "alloc")]


def test_losses_are_bit_identical(traced, plain_losses):
    assert len(plain_losses.split()) == 4
    assert traced[0].stdout == plain_losses


def test_tensors_and_arrays_have_their_line_and_owner(traced):
    by_size = {each["size"]: each for each in allocations(traced[1])}
    tensor, array = by_size[30_000_001], by_size[20_000_003]
    assert (tensor["mem"], tensor["line"]) == ("host", line_of("the tensor"))
    assert tensor["owner"] == "torch"
    assert (array["line"], array.get("owner", "program")) == (line_of("the array"), "program")


def test_convolution_buffers_belong_to_onednn(traced):
    forward = [
        each for each in allocations(traced[1]) if each["line"] == line_of("the forward pass")
    ]
    assert {each.get("owner") for each in forward} >= {"onednn", "torch"}


def test_peak_names_the_largest_holder(traced):
    holders = re.findall(r"\w+\.py:\d+", mempool("peak", traced[1]).stdout)
    assert f"{PROGRAM.name}:{line_of('the tensor')}" == holders[0]


def test_loader_workers_have_traces_of_their_own(traced):
    workers = list(traced[1].parent.glob("t.*.jsonl"))
    assert len(workers) == 2
    assert all(read_events(worker)[-1]["ev"] == "end" for worker in workers)
