"""Memory that isn't PyTorch's ordinary cache is counted once, and under its own name."""

import sys

import pytest
from harness import ROOT, mempool_json, read_events, run
from on_gpu import python, run_on_gpu
from origins import TRACE, read_origins

MIB = 1 << 20


def peak_of(command, folder, **settings):
    """What was in use at the peak in MiB, and who had the memory then."""
    run_on_gpu(command, folder, MEMPOOL_TRACE=TRACE, **settings)
    assert read_events(folder / TRACE, "notice") == []
    (peak,) = [
        each for each in mempool_json("peak", folder / TRACE)["peaks"] if each["mem"] == "device"
    ]
    shares = {name: size // MIB for name, size in peak["ledger"]["shares"].items()}
    print(peak["used_bytes"] // MIB, shares)
    return peak["used_bytes"] // MIB, shares


def test_a_mem_pool_with_a_pluggable_allocator_is_counted_once(tmp_path):
    source, library = ROOT / "tests/versions/programs/plugin.c", tmp_path / "plugin.so"
    build = ["nvcc", "-shared", "-Xcompiler", "-fPIC", "-o", library, source, "-lcuda"]
    run(build, shim=False, sim=False)
    used, shares = peak_of(python("torch_other_memory.py", "pluggable", library), tmp_path)
    assert used == shares["tensors"] == 1124


def test_symmetric_memory_is_in_use(tmp_path):
    used, shares = peak_of(python("torch_other_memory.py", "symmetric"), tmp_path)
    assert used >= 1124
    assert shares["framework_cache"] <= 2


def test_the_pools_of_reduce_overhead_are_graph_pools(tmp_path):
    _, shares = peak_of(python("torch_other_memory.py", "compiled"), tmp_path)
    assert shares["graph_pools"] >= 1024
    assert shares["framework_cache"] < 100


@pytest.mark.parametrize("mode", ["platform", "address"])
def test_without_its_cache_each_of_jaxs_arrays_is_a_block(mode, tmp_path):
    peak_of(python("array_lines.py", "jax"), tmp_path, XLA_PYTHON_CLIENT_ALLOCATOR=mode)
    largest = max(read_origins(tmp_path / TRACE, "alloc"), key=lambda block: block.event["size"])
    assert (largest.event["size"], largest.owner) == (100 * MIB, "jax")
    assert not largest.event.get("framework")


def test_cupy_has_the_symbols_that_we_expect(tmp_path):
    used, _ = peak_of(python("array_lines.py", "cupy"), tmp_path)
    assert used == 100


def test_advice_names_the_variable_that_is_in_effect(tmp_path):
    source = """import torch
def mib(count): return torch.empty(count << 20, dtype=torch.uint8, device="cuda")
pins = []
for _ in range(4):
    mib(400)
    pins += [mib(390), mib(10)]
del pins[::2]
mib(1000)
"""
    settings = {"PYTORCH_ALLOC_CONF": "pinned_num_register_threads:2", "MEMPOOL_LIMIT": "2G"}
    done = run_on_gpu([sys.executable, "-c", source], tmp_path, status=1, **settings)
    advice = [line for line in done.stderr.splitlines() if line.startswith("mempool:")]
    assert any("PYTORCH_ALLOC_CONF" in line for line in advice)
    assert not any("PYTORCH_CUDA_ALLOC_CONF" in line for line in advice)
    settings["PYTORCH_ALLOC_CONF"] += ",expandable_segments:True"
    run_on_gpu([sys.executable, "-c", source], tmp_path, **settings)
