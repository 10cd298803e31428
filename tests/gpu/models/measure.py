"""measure.py JOB SMALL LARGE SIZE MEMPOOL: records a job at two batches, asks `mempool fit`, and
tries its answer. Prints JSON. Each run is a forked child, since the imports take longer than it.
"""

import contextlib
import importlib
import json
import os
import subprocess
import sys
from pathlib import Path

os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # so that imports don't start CUDA

import jobs
import torch
import truth

# MemTracker refuses frozen weights, and more than one forward pass for each step.
TRACKED = {"checkpointing", "resnet", "ddp", "lengths", "lightning_bert"}
VISION = {"resnet", "ddp", "ddp_views", "compiled", "convnext"}
ALSO_NEEDED = {
    "trainer": "transformers.trainer",
    "t5": "transformers.trainer",
    "lora": "peft",
    "lightning_bert": "lightning",
    "convnext": "lightning",
    "fsdp": "torch.distributed.fsdp",
}

name, small, large, size, mempool = sys.argv[1], *map(int, sys.argv[2:5]), sys.argv[5]
job = getattr(jobs, name)


def observe(observer, batch):
    with observer:
        job(batch, observer.watch)
    return observer.peaks


def fits(batch, room=None):
    if room:
        torch.cuda.set_per_process_memory_fraction(room / torch.cuda.mem_get_info()[1])
    with contextlib.suppress(torch.OutOfMemoryError):
        job(batch, lambda model: model)
        return True
    return False


def run_together(**tasks):
    """Each task's result, or None if it failed. Its trace becomes NAME.jsonl."""
    children = {}
    for task, function in tasks.items():
        if (pid := os.fork()) == 0:
            torch.manual_seed(0)
            Path(f"{task}.json").write_text(json.dumps(function()))
            sys.exit()
        children[task] = pid
    results = {}
    for task, pid in children.items():
        os.waitpid(pid, 0)
        for trace in Path("mempool-traces").glob(f"*.{pid}.jsonl"):
            trace.rename(f"{task}.jsonl")
        result = Path(f"{task}.json")
        results[task] = json.loads(result.read_text()) if result.exists() else None
    return results


def try_fit():
    runs = [str(large), "large.jsonl"]
    if name != "lengths":  # whose one run is enough
        runs = [f"{small},{large}", "truth.jsonl", "large.jsonl"]
    command = [mempool, "fit", "--json", "--size", str(size), "--batch", *runs]
    fit = json.loads(subprocess.check_output(command, env=os.environ | {"LD_PRELOAD": ""}))
    batch, room = fit["batch"], size - fit["predicted"]["outside_bytes"]
    too_many = max(int(batch / 0.95), batch + 1) + 1
    tried = run_together(fits=lambda: fits(batch, room), more_fits=lambda: fits(too_many, room))
    return tried | {"batch": batch, "too_many": too_many}


importlib.import_module("timm" if name in VISION else "transformers.models.llama.modeling_llama")
importlib.import_module(ALSO_NEEDED.get(name, "torch._dynamo"))
tasks = {"truth": lambda: observe(truth.Truth(), small)}
if large:
    tasks["large"] = lambda: fits(large)
if name in TRACKED:
    tasks["memtracker"] = lambda: observe(truth.Tracker(), small)
found = run_together(**tasks)
print(json.dumps(found | (try_fit() if large else {})))
