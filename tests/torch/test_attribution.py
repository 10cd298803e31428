"""Lines, autograd nodes and the hooks' forwarding, on real PyTorch."""

from pathlib import Path

import pytest
from harness import MEMPOOL, ROOT, mempool_json
from origins import TRACE, first_line, place, read_origins, run_traced

PYTHON = ROOT / ".deps/torch/bin/python"
BACKWARD = Path(__file__).with_name("backward.py")


def run_with_host_tracing(program, folder):
    return run_traced([MEMPOOL, "run", "--host", PYTHON, program], folder, shim=False, sim=False)


@pytest.fixture(scope="module")
def traced(tmp_path_factory):
    folder = tmp_path_factory.mktemp("backward")
    return run_with_host_tracing(BACKWARD, folder), folder / TRACE


def test_the_profiler_gradients_and_exceptions_are_unchanged(traced, tmp_path):
    plain = run_traced([PYTHON, BACKWARD], tmp_path, shim=False, sim=False).stdout
    assert "400004" in plain and "a second time" in plain
    assert traced[0].stdout == plain


def test_gradients_have_their_node_line_and_scope(traced):
    gradients = [each for each in read_origins(traced[1], "alloc") if each.event.get("backward")]
    assert {(each.python[0][1], each.line, each.owner, *each.scope) for each in gradients} == {
        ("SinBackward0", place(BACKWARD, "backward"), "torch", "training"),
        ("Noisy.backward", place(BACKWARD, "custom backward"), "torch", "training"),
    }


@pytest.mark.parametrize(("name", "command"), [("leak", "leaks"), ("spike", "spikes")])
def test_the_planted_line_comes_first(name, command, tmp_path):
    example = ROOT / f"examples/{name}.py"
    run_with_host_tracing(example, tmp_path)
    assert first_line(mempool_json(command, tmp_path / TRACE)) == place(example, f"the {name}")
