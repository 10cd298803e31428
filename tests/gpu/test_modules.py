"""Tensors' nn.Modules on real jobs, eager and compiled."""

import shutil
import sys

import pytest
from harness import ROOT, mempool_json, read_events
from on_gpu import FRAMEWORKS, SETTINGS, python, run_on_gpu
from origins import marked_line

BATCHES = {
    "trainer": 8,
    "checkpointing": 8,
    "lora": 8,
    "resnet": 32,
    "ddp": 16,
    "fsdp": 8,
    "lightning_bert": 8,
    "generation": 32,
    "t5": 8,
    "convnext": 16,
}


def forward_bytes(events):
    """Of all tensors made in a module's forward pass, and of those whose label is that module."""
    scopes = {event["id"]: event["name"] for event in events if event["ev"] == "scope"}
    paths = {event["id"]: event.get("path") for event in events if event["ev"] == "label"}
    total = right = 0
    for event in events:
        kind, _, truth = scopes.get(event.get("scope"), "").partition(" ")
        if event["ev"] == "tensor_alloc" and kind == "module":
            total += event["size"]
            # Lightning's own module is the root there, and has the job's as `model`.
            names = (truth, f"model.{truth}".rstrip("."))
            right += event["size"] * (paths.get(event.get("label")) in names)
    return total, right


@pytest.mark.parametrize("job", BATCHES)
def test_forward_bytes_have_the_module_that_pytorchs_hooks_name(tmp_path, job, record_property):
    command = [sys.executable, ROOT / "tests/gpu/models/scoped.py", job, BATCHES[job]]
    path = f"{SETTINGS['PYTHONPATH']}:{ROOT / 'tools/python'}"
    run_on_gpu(command, tmp_path, MEMPOOL_TRACE="trace.jsonl", PYTHONPATH=path)
    events = read_events(tmp_path / "trace.jsonl")
    total, right = forward_bytes(events)
    print(f"{job}: {100 * right / total:.2f}% of {total >> 20} MiB have the right module")
    record_property("wrong_module", 100 - 100 * right / total)
    assert right >= 0.95 * total > 0
    assert [event for event in events if event["ev"] == "notice"] == []


@pytest.mark.parametrize("mode", ["eager", "default", "reduce-overhead", "ddp"])
def test_the_layer_that_differs_is_named_when_inductors_cache_is_gone(tmp_path, mode, record_check):
    cache = tmp_path / "cache"
    for run in ["cold", "warm"][: 1 + (mode in ("default", "ddp"))]:
        settings = {"MEMPOOL_TRACE": f"{run}.jsonl", "TORCHINDUCTOR_CACHE_DIR": cache}
        run_on_gpu(python("torch_uneven.py", mode), tmp_path, **settings)
    shutil.rmtree(cache, ignore_errors=True)
    with record_check("layer"):
        for trace in tmp_path.glob("*.jsonl"):
            check_layer(mempool_json("peak", trace, sim=False))


def check_layer(found):
    assert found["notices"] == []
    peak = found["peaks"][0]
    layer = max((row for row in peak["modules"] if row["class"] == "Layer"), key=size_of_each)
    assert (layer["path"], layer["copies"]) == ("Uneven.layers.3", 1)
    wide = marked_line(FRAMEWORKS / "torch_uneven.py", "wide")
    assert wide in [line["number"] for line in peak["lines"][:2]]


def size_of_each(row):
    return row["bytes"] / row["copies"]
