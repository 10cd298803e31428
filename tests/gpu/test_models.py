"""Categories and `fit` on jobs from transformers, timm, PEFT and Lightning."""

import json
import sys

import pytest
from harness import MEMPOOL, ROOT, mempool_json
from on_gpu import run_on_gpu

SIZE = 4 << 30
TOLERANCES = {
    "parameters": 0.01,
    "gradients": 0.01,
    "optimizer_state": 0.01,
    "activations": 0.05,
    "kv_cache": 0.01,
}

# The two batches that are recorded. A compiled job has one, since each takes a compilation.
BATCHES = {
    "compiled": (32, 0),
    "trainer": (4, 8),
    "checkpointing": (4, 8),
    "lora": (4, 8),
    "resnet": (8, 16),
    "ddp": (8, 16),
    "ddp_views": (8, 16),
    "fsdp": (4, 8),
    "lightning_bert": (4, 8),
    "generation": (16, 32),
    "lengths": (250, 400),
    "t5": (2, 4),
    "convnext": (8, 16),
}


def device_peak(trace):
    return mempool_json("peak", trace, sim=False)["peaks"][0]


@pytest.mark.parametrize("job", BATCHES)
def test_categories_are_pytorchs_and_the_batch_is_the_largest_that_fits(
    tmp_path, job, record_property, record_check
):
    script = ROOT / "tests/gpu/models/measure.py"
    done = run_on_gpu([sys.executable, script, job, *BATCHES[job], SIZE, MEMPOOL], tmp_path)
    found = json.loads(done.stdout.splitlines()[-1])
    peak = device_peak(tmp_path / "truth.jsonl")
    ours, tracker = peak["category_peaks"], found.get("memtracker") or {}
    print(f"{'':16}{'PyTorch':>14}{'mempool':>14}{'MemTracker':>14}")
    for name, size in found["truth"].items():
        print(f"{name:16}{size:14}{ours[name]:14}{tracker.get(name, '-'):>14}")

    errors = {}
    for name in TOLERANCES:
        truth = found["truth"].get(name, 0)
        errors[name] = abs(ours[name] - truth) / truth if truth else float(ours[name] > 0)
    errors["other"] = peak["categories"]["other"] / peak["used_bytes"]
    for name, error in errors.items():
        record_property(name, 100 * error)
    if BATCHES[job][1]:
        with record_check("fit"):
            assert (found["fits"], found["more_fits"]) == (True, False)
            assert device_peak(tmp_path / "fits.jsonl")["process_peak"]["bytes"] <= SIZE
    limits = TOLERANCES | {"other": 0.05}
    assert {name: error for name, error in errors.items() if error > limits[name]} == {}
