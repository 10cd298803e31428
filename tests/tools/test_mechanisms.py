"""A known mechanism is named, with its line and way out, only where the trace shows it."""

import random
import sys

import pytest
from harness import mempool, mempool_json, run
from traces import MIB, Trace

TORCH = "/env/lib/python3.12/site-packages/torch/"
CAST = "<native>:0 in autocast's cast"
SEGMENT = {"owner": "torch", "framework": True}
PRELUDE = """\
import ctypes as c
cuda, context, stream = c.CDLL("libcuda.so.1"), c.c_void_p(), c.c_void_p()
cuda.cuInit(0); cuda.cuDevicePrimaryCtxRetain(c.byref(context), 0); cuda.cuCtxSetCurrent(context)
cuda.cuStreamCreate(c.byref(stream), 1); block, size = c.c_uint64(), c.c_size_t(64 << 20)
"""


def found_in(path):
    findings = mempool_json("stats", path)["processes"][0]["mechanisms"]
    return [(each["mechanism"], each["line"]["number"], each["bytes"] // MIB) for each in findings]


def traced(folder, script, **settings):
    (folder / "job.py").write_text(PRELUDE + script)
    run([sys.executable, "job.py"], cwd=folder, **settings)
    return folder


@pytest.mark.parametrize(
    ("count", "backward", "named"), [(12, False, True), (1, False, False), (12, True, False)]
)
def test_autocasts_cache_is_named_only_in_inference(tmp_path, count, backward, named):
    trace = Trace()
    for _ in range(4):
        trace.free(*[trace.tensor(8 * MIB, CAST, "serve.py:11") for _ in range(count)])
        trace.free(trace.tensor(MIB, "serve.py:12", backward=backward))
    path = trace.save(tmp_path / "a")
    assert found_in(path) == [("autocast_cache", 11, 96)] * named
    for command in ("peak", "spikes"):
        assert ("cache_enabled=False" in mempool(command, path).stdout) == named


@pytest.mark.parametrize(
    ("count", "frames", "fields", "mechanism"),
    [
        (1, ["<native>:0 in cuDNN's algorithm search"], {"owner": "dnn"}, "cudnn_search"),
        (1, [], {"owner": "dnn"}, None),
        (8, [], {"owner": "blas"}, "cublas_workspaces"),
        (4, [], {"owner": "blas"}, None),
        (1, [TORCH + "serialization.py:1500 in load"], {}, "torch_load"),
    ],
)
def test_a_stack_shows_its_mechanism(tmp_path, count, frames, fields, mechanism):
    trace = Trace()
    for _ in range(count):
        trace.tensor(32 * MIB, *frames, "train.py:7", **fields)
    assert found_in(trace.save(tmp_path / "a")) == [(mechanism, 7, 32 * count)] * bool(mechanism)


@pytest.mark.parametrize(("growth", "named"), [(0, True), (2 * MIB, False)])
def test_a_new_segment_beside_an_empty_one_that_fits_is_for_another_stream(tmp_path, growth, named):
    trace = Trace()
    for step in range(10):
        size = 64 * MIB + step * growth
        addr = trace.alloc(size, "copy.py:13", **SEGMENT)[1]["addr"]
        trace.free(trace.tensor(size, "copy.py:13", addr=addr))
    assert found_in(trace.save(tmp_path / "a")) == [("stream_cache", 13, 9 * 64)] * named


@pytest.mark.parametrize("seed", range(6))
def test_only_an_empty_segment_of_the_same_size_call_and_device_strands_another(tmp_path, seed):
    rng, trace, segments, most = random.Random(seed), Trace(devices=2), {}, (0, None)
    for _ in range(600):
        addr = rng.randrange(1, 60) * 128 * MIB
        if addr not in segments:
            kind = size, line, dev = rng.choice([32, 64]), rng.choice([13, 14]), rng.randrange(2)
            is_extra = any(s["kind"] == kind and not s["tensors"] for s in segments.values())
            block = trace.alloc(size * MIB, f"copy.py:{line}", addr=addr, dev=dev, **SEGMENT)
            segments[addr] = {"kind": kind, "block": block, "tensors": [], "mib": size * is_extra}
            stranded = sum(segment["mib"] for segment in segments.values())
            most = max(most, (stranded, line), key=lambda pair: pair[0])
            continue
        (size, _, dev), tensors = segments[addr]["kind"], segments[addr]["tensors"]
        if len(tensors) < 2 and rng.random() < 0.6:
            at = addr + len(tensors) * (size * MIB - 512)  # its first bytes, then its last
            tensors.append(trace.tensor(512, "copy.py:20", addr=at, dev=dev))
        else:
            trace.free(tensors.pop() if tensors else segments.pop(addr)["block"])
    assert found_in(trace.save(tmp_path / "a")) == [("stream_cache", most[1], most[0])]


def test_a_segment_whose_free_the_trace_lacks_strands_none_in_its_place(tmp_path):
    trace = Trace()
    for step in range(10):
        addr = 1024 * MIB - step * 2 * MIB
        trace.alloc(64 * MIB, "copy.py:13", addr=addr, **SEGMENT)
        trace.free(trace.tensor(MIB, "copy.py:13", addr=addr))
    assert found_in(trace.save(tmp_path / "a")) == []


@pytest.mark.parametrize(
    ("callee", "refused", "named"),
    [
        ("cuda/memory.py:220 in empty_cache", False, True),
        ("nn/modules/conv.py:540 in _conv_forward", False, False),
        ("cuda/memory.py:220 in empty_cache", True, False),
    ],
)
def test_empty_cache_pays_for_its_frees_and_what_follows(tmp_path, callee, refused, named):
    trace = Trace()
    for _ in range(10):
        segment = trace.alloc(64 * MIB, "train.py:11", dur=1000, **SEGMENT)
        trace.free(trace.tensor(MIB, "train.py:11", addr=segment[1]["addr"]))
        if refused:
            trace.begin("oom", MIB, "train.py:12", **SEGMENT)
        stack = trace.stack(TORCH + callee, "train.py:15")
        trace.free(segment)
        trace.lines[-2] |= {"stack": stack, "dur": 3000}
    stats = mempool_json("stats", trace.save(tmp_path / "a"))
    costs = [(one["line"]["number"], one["dur_ns"]) for one in stats["processes"][0]["mechanisms"]]
    assert costs == [(15, 39000)] * named


@pytest.mark.parametrize("threshold", [0, 1 << 40])
def test_a_driver_pool_that_each_synchronise_empties_shows(tmp_path, threshold):
    script = f"""\
pool = c.c_void_p(); cuda.cuDeviceGetDefaultMemPool(c.byref(pool), 0)
cuda.cuMemPoolSetAttribute(pool, 4, c.byref(c.c_uint64({threshold})))
for _ in range(20):
    cuda.cuMemAllocAsync(c.byref(block), size, stream)
    cuda.cuMemFreeAsync(block, stream); cuda.cuStreamSynchronize(stream)"""
    (process,) = mempool_json("stats", traced(tmp_path, script))["processes"]
    assert process["memory"][0]["held"]["allocs"] == (1 if threshold else 20)


def test_the_pools_refills_are_put_down_to_its_threshold(tmp_path):
    trace = Trace()
    for _ in range(10):
        reserve = trace.begin("acquire", 64 * MIB, addr=0, via="pool")
        trace.free([reserve, trace.begin("alloc", 64 * MIB, "job.py:9", via="pool", dur=900)])
    assert found_in(trace.save(tmp_path / "a")) == [("release_threshold", 9, 0)]


@pytest.mark.parametrize(("asked", "named"), [(520, True), (1020, False), (None, True)])
def test_the_rounding_of_pinned_memory_is_measured(tmp_path, asked, named):
    trace = Trace()
    block = trace.alloc(1024 * MIB, "offload.py:8", mem="pinned", **SEGMENT)[1]
    if asked:
        trace.begin("rounded", asked * MIB, mem="pinned", addr=block["addr"], block=1024 * MIB)
    path = trace.save(tmp_path / "a")
    assert found_in(path) == [("pinned_rounding", 8, 1024)] * named
    assert ("requests of 520.00 MiB" in mempool("peak", path).stdout) == (asked == 520)


@pytest.mark.parametrize("pool", ["fine", "off"])
def test_the_wait_in_a_free_belongs_to_the_line_that_freed(tmp_path, pool):
    script = """\
for _ in range(3):
    cuda.cuMemAlloc_v2(c.byref(block), size)
    cuda.cuMemsetD8Async(block, 0, c.c_size_t(1), stream)
    cuda.cuMemFree_v2(block)"""
    folder = traced(tmp_path, script, SIMGPU_DELAY="100ms", MEMPOOL_POOL=pool)
    times = {one["number"]: one for one in mempool_json("stats", folder)["lines_by_time"]}
    assert times[8]["dur_ns"] > 100e6 and times[8]["calls"] == 3
