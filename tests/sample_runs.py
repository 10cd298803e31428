"""Runs with known answers, for the tests of the report and the exports."""

import json
import re
import sys

from harness import mempool, run
from traces import GIB, MIB, Trace

WEIGHTS, FORWARD, LOSS = "model.py:5 in build", "model.py:20 in forward", "train.py:31 in loss"
MAIN = "train.py:9 in main"
SEGMENT = 0x7E00_0000_0000
STEPS, PEAK = 12, 112 * MIB
HOSTILE = '=</script><img src=x onerror="window.planted=1">;a,"b"\n\x1b[31m é <!--'


def training(loss=LOSS, leak=0, **start):
    """64 MiB of weights, and 48 MiB more in each step, all in one 256 MiB segment."""
    trace = Trace(**start)
    trace.alloc(256 * MIB, WEIGHTS, MAIN, addr=SEGMENT, owner="torch", framework=True, dur=900)
    trace.tensor(64 * MIB, WEIGHTS, MAIN, addr=SEGMENT)
    trace.alloc(2 * MIB, "data.py:7 in load", MAIN, mem="pinned")
    for step in range(STEPS):
        hidden = trace.tensor(32 * MIB, FORWARD, MAIN, addr=SEGMENT + 64 * MIB)
        trace.t += 10**6
        scores = trace.tensor(16 * MIB, loss, MAIN, addr=SEGMENT + 128 * MIB)
        trace.t += 10**6
        trace.free(scores, hidden)
        if leak:
            trace.tensor(leak, "log.py:3 in keep", MAIN, addr=SEGMENT + 160 * MIB + step * leak)
        trace.t += 10**6
        trace.step()
    return trace


def out_of_memory(path):
    trace = Trace(total=GIB)
    small = trace.alloc(1000 * MIB, "train.py:2 in warm")
    trace.free(small)
    trace.alloc(900 * MIB, "train.py:4 in fill")
    trace.t += 10**4
    trace.event("oom", "train.py:6 in more", dev=0, mem="device", size=512 * MIB, block=124 * MIB)
    trace.t += 10**4
    return trace.save(path, status=1)


JOB = """
import ctypes, time
cuda, context, block = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_uint64()
cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
cuda.cuCtxSetCurrent(context)
def alloc(mib):
    assert cuda.cuMemAlloc_v2(ctypes.byref(block), ctypes.c_size_t(mib << 20)) == 0
    return ctypes.c_uint64(block.value)
early, kept = alloc(6), alloc(10)
for _ in range(500):
    cuda.cuMemFree_v2(alloc(2))
time.sleep(0.3)
cuda.cuMemFree_v2(alloc(300))
cuda.cuMemFree_v2(early)
late = alloc(20)
time.sleep(0.1)
"""


def in_summary(folder):
    """Recorded by the shim, which is in summary by the time of a short 300 MiB peak. The limit is
    too low for it to keep the latest events."""
    (folder / "job.py").write_text(JOB)
    run([sys.executable, "job.py"], cwd=folder, MEMPOOL_TRACE="a.jsonl", MEMPOOL_TRACE_LIMIT="40K")
    return folder / "a.jsonl"


def many_ranks(folder, count, outlier):
    for rank in range(count):
        trace = training(rank=rank, pid=100 + rank, host=f"node{rank}", job="7")
        if rank == outlier:
            trace.tensor(150 * MIB, "eval.py:8 in gather", MAIN, addr=SEGMENT + 64 * MIB)
            trace.t += 10**6
        trace.save(folder / f"{rank}.jsonl")
    return folder


def page_data(page):
    return json.loads(re.search(r'id="data"[^>]*>(.*?)</script>', page, re.DOTALL)[1])


def report_of(*inputs):
    return page_data(mempool("report", *inputs, "-o", "-").stdout)


def exported(format, path, *flags):
    output = path.with_name(f"export.{format}")
    mempool("export", "--format", format, "-o", output, path, *flags)
    return output
