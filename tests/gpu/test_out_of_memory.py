"""The out-of-memory diagnosis against real PyTorch on a real device."""

import json
import sys

import pytest
from harness import ROOT, mempool, mempool_json
from on_gpu import python, run_on_gpu, traces_in

EXAMPLE = ROOT / "examples/out_of_memory.py"


def test_the_planted_line_comes_first(tmp_path):
    lines = EXAMPLE.read_text().splitlines()
    (planted,) = (number for number, line in enumerate(lines, 1) if "# the bug" in line)
    done = run_on_gpu([sys.executable, EXAMPLE], tmp_path, status=1, MEMPOOL_LIMIT="6G")
    print(mempool("peak", cwd=tmp_path, sim=False).stdout)
    first = done.stderr.split("lines that hold most:\n")[1].splitlines()[0]
    assert f"out_of_memory.py:{planted} " in first
    failure = mempool_json("peak", cwd=tmp_path, sim=False)["failure"]
    assert (failure["cause"], failure["also"]) == ("growth", "limit")
    assert failure["blamed_lines"][0]["number"] == planted


@pytest.mark.exclusive
def test_each_cause_is_told_apart(tmp_path):
    expected = run_on_gpu(python("torch_failures.py"), tmp_path).stdout.split()
    (events,) = traces_in(tmp_path)
    failures = []
    for end, event in enumerate(events, 1):
        if event["ev"] == "oom" and (event.get("for_tensor") or not event.get("framework")):
            so_far = "".join(json.dumps(line) + "\n" for line in events[:end])
            print(mempool("peak", "-", input=so_far, sim=False).stdout)
            failures.append(mempool_json("peak", "-", input=so_far, sim=False)["failure"])
    assert [failure["cause"] for failure in failures] == expected
    assert failures[1]["pinning_lines"][0]["function"] == "fragmentation"
