"""Categories against PyTorch's own figures, from the command and from the shim."""

import json
import re

import pytest
from harness import MEMPOOL, mempool_json
from traces import MIB


def test_small_tensors_count_as_what_they_asked_for(torch, tmp_path):
    done = torch.call("training", "small_state", tmp_path)
    most = mempool_json("peak", done.trace)["peaks"][0]["category_peaks"]
    truth = json.loads(done.stdout)
    assert {name: most[name] for name in truth} == truth


@pytest.mark.parametrize("trace_limit", ["none", "0"])
def test_the_report_on_stderr_begins_with_the_categories(torch, tmp_path, trace_limit):
    done = torch.call("training", "failure", tmp_path, status=1, MEMPOOL_TRACE_LIMIT=trace_limit)
    table = done.stderr.split(" in use was for:\n")[1].split("mempool: this process had")[0]
    rows = re.findall(r"([\d.]+) MiB  (.*)", table)
    found = {name.replace(" ", "_"): float(size) for size, name in rows}
    # Each of four layers has saved its input, the first of which is the batch, and sin's.
    truth = json.loads(done.stdout) | {"activations": 8 * 512 * 1000 * 4}
    for name, size in truth.items():
        assert found[name] == pytest.approx(size / MIB, abs=0.01 + 2 * (name == "activations"))


def test_top_has_pytorchs_own_figures(torch, tmp_path):
    done = torch.call("training", "watched", tmp_path, TEST_MEMPOOL=str(MEMPOOL))
    truth, totals, top = done.stdout.split("\n", 2)
    (figures,) = json.loads(top)["processes"]
    allocated, reserved = map(int, totals.split())
    assert figures["in_use_bytes"] == allocated
    assert figures["shares"]["framework_cache"] == reserved - allocated
    assert json.loads(truth).items() <= figures["categories"].items()
