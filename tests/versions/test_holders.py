"""`mempool holders` reads each release's tensors, storages and autograd graphs."""

import json

import holder_cases
import pytest
from harness import mempool, mempool_json
from holder_cases import CASES, PROGRAM, SETTINGS
from origins import TRACE
from versions.real_torch import PYTHON


@pytest.mark.parametrize("case", ["in_dict", "in_cycle", *holder_cases.IN_PYTORCH])
def test_the_right_path_comes_first(torch, case, tmp_path):
    done = torch.call("holders", case, tmp_path, **SETTINGS)
    found = holder_cases.check(case, done.stdout, "programs.holders")
    assert found["live_bytes"] // holder_cases.MIB == found["found_bytes"] // holder_cases.MIB
    path = CASES[case][0].replace("@", "programs.holders")
    for command in "leaks", "peak":
        text = mempool(command, done.trace).stdout
        assert path in text
        assert ("views of only 8.00 KiB" in text) == (case == "in_view")


def test_gradients_that_are_left_out_are_blamed_on_nothing(torch, tmp_path):
    done = torch.call("holders", "in_model_of_a_newer_release", tmp_path, **SETTINGS)
    paths = [group["path"] for group in json.loads(done.stdout)["groups"]]
    assert paths == ["programs.holders.kept[*].parameters()"]
    text = " ".join(mempool("peak", done.trace).stdout.split())
    assert "No path was found to 32.00 MiB of tensors. Graphs and gradients weren't" in text


def test_a_program_trains_on_while_it_is_searched(torch, tmp_path):
    done = torch.call("holders", "while_training", tmp_path, **SETTINGS)
    assert done.stdout.count('"programs.holders.kept[*]"') == 3


@pytest.mark.parametrize(
    "case", ["beside_a_call_that_goes_on", "beside_the_main_threads_call", "beside_the_engine"]
)
def test_graphs_are_left_alone_just_while_a_thread_is_in_pytorch(torch, case, tmp_path):
    text = torch.call("holders", case, tmp_path, **SETTINGS).stdout
    during, end = json.JSONDecoder().raw_decode(text)
    after = json.loads(text[end:])
    assert (during["lacks_graphs"], after["lacks_graphs"]) == (True, False)
    assert during["groups"][0] == after["groups"][0]
    assert after["groups"][0]["path"] == "programs.holders.kept[*]"


def test_a_program_that_dies_of_a_failure_is_searched(torch, tmp_path):
    done = torch.run([PYTHON, PROGRAM, "retry_in_handler"], tmp_path, status=1)
    holder_cases.check_failure(done.stderr, mempool_json("peak", tmp_path / TRACE))
