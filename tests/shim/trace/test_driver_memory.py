"""What NVML adds to the trace."""

import pytest

CONTEXT = 300 << 20


@pytest.mark.parametrize("device", [{}, {"SIMGPU_NO_TOTALS": 1}], ids=["totals", "no-totals"])
def test_the_context_is_measured(stage, device):
    stage.run("alloc=1", SIMGPU_CONTEXT_BYTES=CONTEXT, **device)
    assert [event["size"] for event in stage.events("context")] == [CONTEXT]
    assert stage.events("usage")[0]["size"] == CONTEXT
