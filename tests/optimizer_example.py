"""The optimizer example's promise, for the tests on the CPU and on the GPU."""

import pytest
from harness import ROOT, mempool_json

EXAMPLE = ROOT / "examples/optimizers.py"
OPTIMIZERS = ["adadelta", "adamax", "nadam", "sgld"]


def assert_diff_shows_what_spikes_predicted(optimizer, before, after, losses):
    spikes = mempool_json("spikes", before)["processes"][0]["memory"][0]
    assert spikes["lines"][0]["function"] == optimizer
    update = spikes["functions"][0]
    assert update["function"] == optimizer

    change = mempool_json("diff", before, after)["memory"][0]
    assert change["lines"][0]["function"] == optimizer
    assert update["fall"]["peak_bytes"] > spikes["peak_bytes"] / 10
    assert -change["peak_change_bytes"] == pytest.approx(update["fall"]["peak_bytes"], rel=0.05)

    with_temporaries, in_place = (float(text.split()[-1]) for text in losses)
    assert in_place == pytest.approx(with_temporaries, rel=1e-3)
