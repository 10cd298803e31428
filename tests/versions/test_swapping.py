"""Swapping under each release."""

import json

import pytest
from harness import mempool_json
from versions.test_replaced_allocator import OLDEST, START

SWAP = {"MEMPOOL_SWAP": "auto", "MEMPOOL_LIMIT": "256M"}
SLOW = "swapping will be slow"


def test_swapping_alone_puts_tensors_on_the_arena_or_says_why_not(torch, tmp_path):
    done = torch.call("swapped", "one_tensor", tmp_path, **SWAP)
    replaced = torch.minor >= OLDEST
    assert done.stdout == f"{0 if replaced else 1} segments\n"
    assert (SLOW in done.stderr) != replaced


def test_pytorchs_allocator_can_be_kept(torch, tmp_path):
    kept = SWAP | {"MEMPOOL_REPLACE_TORCH_ALLOCATOR": "off"}
    done = torch.call("swapped", "one_tensor", tmp_path, **kept)
    assert (done.stdout, done.stderr) == ("1 segments\n", "")


def test_an_arena_with_other_blocks_is_not_given_to_tensors(torch, tmp_path):
    torch.needs(OLDEST)
    done = torch.call("swapped", "one_tensor_after_another_library", tmp_path, **SWAP)
    assert done.stdout == "1 segments\n"
    assert "another library allocated first" in done.stderr


def test_another_back_end_goes_on_with_one_line(torch, tmp_path):
    settings = SWAP | {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"}
    (line,) = torch.run(START, tmp_path, **settings).stderr.splitlines()
    assert SLOW in line


def with_modelled_times(trace, durations_ns):
    """The simulated driver's times mean nothing. Which launches are timed stays as it was."""
    pending, now_ns, lines = durations_ns[::-1], 0, []
    for line in map(json.loads, trace.read_text().splitlines()):
        if line["ev"] == "work":
            ns = pending.pop()[1] if pending and pending[-1][0] == line["addr"] else 3000
            now_ns += ns
            line["wait"] = 2000
        elif line["ev"] == "timed":
            line["dur"] = ns
        elif line["ev"] == "link":
            line |= {"dur": line["size"] // 55, "wait": line["size"] // 110}
        lines.append(json.dumps(line | {"t": now_ns} if "t" in line else line) + "\n")
    trace.write_text("".join(lines))
    return trace


@pytest.mark.parametrize("fewest_rows", [20480, 14000])
def test_adams_state_is_offloaded_once_a_step_from_the_fourth(torch, fewest_rows, tmp_path):
    if torch.minor != 11:
        pytest.skip("one release is enough")
    settings = {"MEMPOOL_SWAP": "auto", "MEMPOOL_IDLE": "never", "SIMGPU_DELAY": "0"}
    settings |= {"STEPS": "4", "FEWEST_ROWS": str(fewest_rows)}
    done = torch.call("swapped", "accumulate", tmp_path, **settings)
    durations_ns = json.loads(done.stdout)
    trace = with_modelled_times(done.trace, durations_ns)
    peak = mempool_json("replay", trace, "--swap", "auto")["peak_live_bytes"]
    state = 2 << 30
    replayed = mempool_json("replay", trace, "--swap", "auto", "--limit", peak - state // 2)
    step_ns = sum(ns for _, ns in durations_ns) / 4
    assert replayed["plain_step_ns"] == pytest.approx(step_ns, rel=0.1)
    assert replayed["step_out_bytes"] + replayed["step_in_place_bytes"] <= state
    assert replayed["step_waits"] <= 24
