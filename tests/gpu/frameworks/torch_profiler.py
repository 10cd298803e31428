"""The profiler uses CUPTI, and the same per-tensor hooks as the shim."""

import json
import tempfile

import torch
from torch.profiler import ProfilerActivity, profile

x = torch.ones(256, 256, device="cuda")
with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA], profile_memory=True) as run:
    for _ in range(10):
        x = x + 1
    torch.cuda.synchronize()

with tempfile.TemporaryDirectory() as folder:
    run.export_chrome_trace(f"{folder}/profile.json")
    with open(f"{folder}/profile.json") as file:
        events = json.load(file)["traceEvents"]
kernels = sum(event.get("cat") == "kernel" for event in events)
sizes = [event["args"]["Bytes"] for event in events if event.get("name") == "[memory]"]
print(kernels, "kernels; tensors:", sizes)
assert kernels == 10
assert sizes.count(x.nbytes) == 10
