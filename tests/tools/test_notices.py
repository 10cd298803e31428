"""What the shim said that a trace lacks is said again by each command that reads it."""

import pytest
from harness import mempool, mempool_json
from traces import MIB, Trace

TEXT = "tensors of the backward pass have no line"


@pytest.fixture
def ranks(tmp_path):
    for rank in range(3):
        trace = Trace(rank=rank, pid=100 + rank)
        trace.define("notice", name="torch_hooks", text=TEXT)
        trace.define("fact", name="torch_alloc_conf", text="PYTORCH_ALLOC_CONF")
        trace.alloc(MIB, "train.py:10")
        trace.save(tmp_path / f"{rank}.jsonl")
    return tmp_path


@pytest.mark.parametrize("command", ["stats", "peak", "leaks", "spikes", "report"])
def test_a_notice_is_shown_once_for_all_ranks(command, ranks):
    errors = mempool(command, ranks, cwd=ranks, status=None).stderr
    assert errors.count(TEXT) == 1
    assert "PYTORCH_ALLOC_CONF" not in errors


@pytest.mark.parametrize("command", ["stats", "peak"])
def test_json_has_the_notices(command, ranks):
    assert mempool_json(command, ranks)["notices"] == [TEXT]


def test_a_notice_cannot_drive_the_terminal(tmp_path):
    trace = Trace()
    trace.define("notice", name="x", text="a\x1b[2Jb")
    assert "a?[2Jb" in mempool("stats", trace.save(tmp_path / "t.jsonl")).stderr
