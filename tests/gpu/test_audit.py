"""The audit on the real CUPTI."""

import pytest
from harness import BUILD
from on_gpu import assert_audit_is_clean, of_kind, run_on_gpu, traces_in

ACTOR = BUILD / "tests/shim/trace/actor"


def test_every_family_of_calls_is_matched(tmp_path):
    run_on_gpu([ACTOR, "every-kind"], tmp_path, MEMPOOL_AUDIT="on")
    assert_audit_is_clean(tmp_path)


@pytest.mark.parametrize("ending", ["exit=0", "_exit=0"])
def test_every_allocation_is_checked_up_to_the_last(tmp_path, ending):
    run_on_gpu([ACTOR, "pairs=1000", ending], tmp_path, MEMPOOL_AUDIT="on", MEMPOOL_POOL="off")
    assert_audit_is_clean(tmp_path)
    (events,) = traces_in(tmp_path)
    assert of_kind(events, "end")[0]["audited"] == 1000
