"""Tensors, owners and lines on each release, with its own allocator."""

import json
import re
import subprocess

import pytest
from harness import ROOT, SIM, mempool, mempool_json, read_events
from origins import TRACE, by_size, place, read_origins
from versions import stubs
from versions.real_torch import HERE, PYTHON

MIB = 1 << 20
tensors_column = pytest.mark.column("Tensors, lines and owners")


def line(comment):
    return place(HERE / "programs/tensors.py", comment)


def in_new_python(function):
    return [PYTHON, "-c", f"from programs import tensors; tensors.{function}()"]


def peak_of(trace):
    """What was in use at the peak, and who had the memory then."""
    (peak,) = [each for each in mempool_json("peak", trace)["peaks"] if each["mem"] == "device"]
    return peak["used_bytes"], peak["ledger"]["shares"]


@pytest.fixture(scope="session")
def training(torch, tmp_path_factory):
    return torch.call("tensors", "training", tmp_path_factory.mktemp("training"))


@pytest.fixture(scope="session")
def tensors(training):
    return read_origins(training.trace, "tensor_alloc")


@tensors_column
def test_every_expected_symbol_is_there(training):
    assert read_events(training.trace, "notice") == []
    assert "mempool:" not in training.stderr


@tensors_column
def test_the_tensors_are_those_that_pytorch_counts(training, tensors):
    stats = json.loads(training.stdout)
    assert len(tensors) == stats["allocation.all.allocated"]
    assert sum(each.event["size"] for each in tensors) == stats["allocated_bytes.all.allocated"]
    segments = read_origins(training.trace, "alloc")
    assert {(each.owner, each.event["framework"]) for each in segments} == {("torch", True)}


@tensors_column
def test_a_tensor_has_its_line_and_if_large_its_native_frames(tensors):
    small, weights = tensors[:2]
    assert (small.line, small.native) == (line("small"), [])
    assert weights.line == line("weights")
    assert weights.native[0][0].endswith("libc10_cuda.so")


@tensors_column
def test_a_gradient_has_its_node_and_the_line_and_scope_that_called_backward(tensors):
    gradients = [each for each in tensors if each.python[0][:2] == ("<autograd>", "MulBackward0")]
    assert all(each.event["backward"] for each in gradients)
    found = {(each.line, *each.scope) for each in gradients}
    assert found == {(line("first backward"), "training"), (line("second backward"),)}


@tensors_column
def test_python_code_in_the_backward_pass_keeps_its_own_line(training):
    tensor = by_size(training.trace, "tensor_alloc")[7 * 512]
    frames = [(file, number) for file, _, number in tensor.python]
    assert tensor.event["backward"]
    assert frames.index(line("hook")) < frames.index(line("second backward"))


@tensors_column
def test_workspaces_belong_to_their_library_and_results_do_not(tensors):
    in_fft = {(each.event["size"], each.owner) for each in tensors if each.line == line("fft")}
    assert in_fft == {(3 * 1024 * 8, "torch"), (3 * MIB, "fft")}
    others = {(each.event["size"] > MIB, each.owner) for each in tensors if each.owner != "fft"}
    assert others - {(False, "blas")} == {(False, "torch"), (True, "blas")}


@tensors_column
def test_a_tensor_that_does_not_fit_is_a_failure_with_its_line(training):
    failure = read_origins(training.trace, "oom")[-1]
    assert (failure.event["size"], failure.event["for_tensor"]) == (1 << 40, True)
    assert failure.line == line("too large")


@tensors_column
def test_without_the_cache_the_blocks_are_the_tensors(torch, tmp_path):
    done = torch.call("tensors", "uncached", tmp_path, PYTORCH_NO_CUDA_MEMORY_CACHING="1")
    blocks = read_origins(done.trace, "alloc")
    assert (blocks[0].owner, blocks[0].line) == ("torch", line("uncached"))
    assert "blas" in {block.owner for block in blocks}
    assert not any(block.event.get("framework") for block in blocks)


def test_autocasts_cache_and_the_rounding_of_pinned_memory_show(torch, tmp_path):
    (process,) = mempool_json("stats", torch.call("tensors", "mechanisms", tmp_path).trace)[
        "processes"
    ]
    found = {one["mechanism"]: (one["bytes"], one["asked_bytes"]) for one in process["mechanisms"]}
    assert found == {"autocast_cache": (32 * MIB, None), "pinned_rounding": (256 * MIB, 130 * MIB)}


@pytest.mark.parametrize("settings", [{}, {"MEMPOOL_TRACE": "off"}], ids=["traced", "not"])
def test_the_profiler_still_sees_each_tensor(torch, settings, tmp_path):
    torch.call("tensors", "profiled", tmp_path, **settings)


@pytest.mark.column("Graph pools")
def test_a_graphs_pool_is_not_ordinary_cache(torch, tensors, tmp_path):
    captured = [each.event["size"] for each in tensors if each.event.get("capture")]
    assert 9 * 512 in captured and max(captured) < MIB
    _, shares = peak_of(torch.call("tensors", "graph_warm_up", tmp_path).trace)
    assert (shares["graph_pools"], shares["framework_cache"]) == (64 * MIB, 24 * MIB)


@pytest.mark.column("Pluggable `MemPool`")
@pytest.mark.parametrize("name", ["plugin.so", "cumem_allocator.abi3.so"])
def test_a_pool_with_a_pluggable_allocator_is_counted_once(torch, name, tmp_path):
    torch.needs(5)
    source = HERE / "programs/plugin.c"
    stubs.compile_c("-shared", "-o", tmp_path / name, source, f"-L{SIM}", "-lcuda")
    done = torch.call("tensors", "pluggable_pool", tmp_path, PLUGIN=str(tmp_path / name))
    used, shares = peak_of(done.trace)
    assert used == shares["tensors"] == 120 * MIB


def test_symmetric_memory_is_in_use_and_not_cache(torch, tmp_path):
    torch.needs(8)  # earlier ones need calls that the simulated driver lacks
    used, shares = peak_of(torch.call("tensors", "symmetric_memory", tmp_path).trace)
    assert used >= 120 * MIB
    assert shares["framework_cache"] <= 2 * MIB


@pytest.mark.parametrize("also", [{}, {"PYTORCH_CUDA_ALLOC_CONF": 200}], ids=["alone", "both"])
def test_the_trace_names_the_variable_that_configures_the_allocator(torch, also, tmp_path):
    sizes = {"PYTORCH_ALLOC_CONF": 100} | also
    settings = {name: f"max_split_size_mb:{size}" for name, size in sizes.items()}
    done = torch.run(in_new_python("split_size"), tmp_path, **settings)
    (fact,) = read_events(tmp_path / TRACE, "fact")
    assert int(done.stdout) == sizes.get(fact["text"], -1)


def test_a_stripped_library_says_what_is_lost(torch, tmp_path):
    library = tmp_path / "libc10_cuda.so"
    subprocess.run(["strip", "-o", library, torch.libraries / library.name], check=True)
    done = torch.run(in_new_python("split_size"), tmp_path, **torch.preloading(library))
    (said,) = done.stderr.splitlines()
    assert "libc10_cuda.so is stripped" in said and "graph pool" in said
    assert "PyTorch's tensors" not in said and read_events(tmp_path / TRACE, "tensor_alloc")
    assert said.removeprefix("mempool: ") in mempool("peak", tmp_path / TRACE).stderr


def test_each_function_that_stacks_are_searched_for_exists(torch):
    program = (
        '#include "interpose/frameworks/abi/torch.h"\n#define X(name, ...) name,\nTORCH_ROLES(X)'
    )
    expanded = subprocess.check_output(
        ["cc", "-E", "-P", f"-I{ROOT}", "-"], input=program, text=True
    )
    names = [re.sub(r'[" ]', "", name) for name in expanded.splitlines()[-1].split(",")[:-1]]
    libraries = [
        torch.libraries / f"lib{name}.so" for name in ("c10_cuda", "torch_cuda", "torch_cpu")
    ]
    symbols = subprocess.check_output(["nm", "-p", "--defined-only", *libraries])
    missing = {name for name in names if f" {name}".encode() not in symbols}
    assert len(names) > len(NOT_IN_EVERY_RELEASE)
    assert missing == {
        name
        for name in names
        for part, minors in NOT_IN_EVERY_RELEASE.items()
        if re.search(part, name) and torch.minor not in minors
    }


LATER = 100
NOT_IN_EVERY_RELEASE = {
    "_ZN3c10.*8allocateE": range(3, LATER),
    "_ZNK3c10.*8allocateE": range(3),
    "25allocateCUDABlasWorkspace": range(15, LATER),
    "15getNewWorkspace": range(15),
    "21setWorkspaceForHandle": range(10, LATER),
    "22getCUDABlasLtWorkspace": range(9, LATER),
    "25getNewCUDABlasLtWorkspace": range(9, 15),
    "19run_cudnn_SDP_": range(3, LATER),
    "32run_cudnn_SDP_": range(7, LATER),
    "N_19_exec_fft": range(10, LATER),
    "N_1L9_exec_fft": range(10),
}


@tensors_column
def test_categories_count_what_tensors_asked_for_and_fit_finds_the_batch(torch, tmp_path):
    trace = torch.call("tensors", "layers", tmp_path).trace
    (peak,) = [each for each in mempool_json("peak", trace)["peaks"] if each["mem"] == "device"]
    most = peak["category_peaks"]
    assert most["parameters"] == most["gradients"] == 3 * 1664 * 1024 * 4
    assert most["activations"] == 1024 * (1664 + 1024 + 1664) * 4
    fit = mempool_json("fit", "--size", "2G", trace)
    assert (fit["unit"], fit["recorded"]["batch"]) == ("batch", 1024)
