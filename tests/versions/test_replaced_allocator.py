"""--replace-torch-allocator on each release."""

import shutil
import subprocess

import pytest
from harness import ROOT
from origins import by_size
from versions import stubs
from versions.real_torch import HERE, PYTHON

OLDEST = 5
REPLACED = {"MEMPOOL_REPLACE_TORCH_ALLOCATOR": "on"}
SETTINGS = REPLACED | {"MEMPOOL_LIMIT": "256M"}
START = [PYTHON, "-c", "import torch; torch.empty(1, device='cuda')"]
ADDED_AFTER_2_12 = [
    *("allocateWithAddress", "markCaptureBegin", "markCaptureEnd", "supportsUserMetadata"),
    *("annotateMemory", "restoreExpandableSegment", "allocation_stream_info", "isCaptureContext"),
]
in_table = pytest.mark.column("`--replace-torch-allocator`")


@in_table
@pytest.mark.parametrize(
    "scenario",
    [
        "reuse_needs_no_barrier_or_wait",
        "statistics_add_the_arena_to_the_cache",
        "empty_cache_gives_everything_back",
        "other_streams_and_graphs_keep_pytorchs_cache",
        "a_mem_pool_keeps_its_tensors",
        "a_recorded_tensor_is_reused_only_after_its_stream",
        "a_recorded_tensor_is_waited_for_when_memory_runs_out",
        "a_tensor_of_two_streams_outlasts_both",
        "a_busy_stream_is_asked_once_however_many_tensors_it_holds",
        "a_tensor_dropped_during_a_capture_leaves_it_whole",
        "what_does_not_fit_is_pytorchs_to_refuse",
        "devices_that_are_no_peers_get_a_peer_copy",
        "a_forked_child_can_drop_a_tensor",
        "another_process_reads_a_shared_tensor",
    ],
)
def test_promise(torch, scenario, tmp_path):
    torch.needs(OLDEST, "refused")
    assert "mempool:" not in torch.call("replaced", scenario, tmp_path, **SETTINGS).stderr


def test_each_tensor_is_a_block_of_the_trace(torch, tmp_path):
    torch.needs(OLDEST)
    done = torch.call("replaced", "reuse_needs_no_barrier_or_wait", tmp_path, **REPLACED)
    block = by_size(done.trace)[3 << 20]
    assert (block.owner, block.event["hit"]) == ("torch", True)
    assert "framework" not in block.event


def test_the_profiler_sees_tensors_on_the_arena(torch, tmp_path):
    torch.needs(OLDEST)
    torch.call("tensors", "profiled", tmp_path, **REPLACED)


def test_a_memory_fraction_says_that_it_has_no_effect(torch, tmp_path):
    torch.needs(OLDEST)
    done = torch.call("replaced", "halve_the_fraction", tmp_path, **REPLACED)
    assert "use MEMPOOL_LIMIT" in done.stderr


@in_table
def test_layouts_match_the_headers_and_a_cpp_program_works(torch, tmp_path):
    torch.needs(OLDEST, "refused")
    program = tmp_path / "layouts"
    abi = f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.minor >= 7)}"
    flags = ["-std=c++20", "-Wno-invalid-offsetof", abi, f"-DMINOR={torch.minor}", f"-I{ROOT}"]
    flags += ["-isystem", torch.wheel / "torch/include", *stubs.cuda_includes()]
    links = [f"-L{torch.libraries}", f"-Wl,-rpath,{torch.libraries}", "-lc10", "-lc10_cuda"]
    links.append("-Wl,--allow-shlib-undefined")
    source = HERE / "programs/layouts.cpp"
    subprocess.run(["c++", "-fPIE", "-pie", *flags, "-o", program, source, *links], check=True)
    assert "R_X86_64_COPY" in stubs.output_of("objdump", "-R", program)
    sizes = [str(1 << 20), str((1 << 20) + 1)]
    assert torch.run([program], tmp_path).stdout.split() == [*sizes, "2"]
    assert torch.run([program], tmp_path, **REPLACED).stdout.split() == [*sizes, "0"]


def test_a_release_that_is_not_checked_is_refused_with_one_line(torch, tmp_path):
    """For a release that is, a method is renamed, as a later one might do."""
    library = shutil.copy(torch.libraries / "libc10_cuda.so", tmp_path)
    if torch.minor >= OLDEST:
        code = (tmp_path / "libc10_cuda.so").read_bytes()
        (tmp_path / "libc10_cuda.so").write_bytes(code.replace(b"9cacheInfoE", b"9cacheData3"))
    done = torch.run(START, tmp_path, status=2, **REPLACED, **torch.preloading(library))
    (line,) = done.stderr.splitlines()
    assert "only the releases from 2.5 to 2.16 are checked" in line


def test_a_later_release_with_the_same_methods_is_refused(torch, tmp_path):
    torch.needs(OLDEST)
    source, library = tmp_path / "version.c", tmp_path / "version.so"
    source.write_text("long aoti_torch_abi_version(void) { return 2L << 56 | 99L << 48; }")
    stubs.compile_c("-shared", "-o", library, source)
    done = torch.run(START, tmp_path, status=2, **REPLACED, **torch.preloading(library))
    assert "only the releases from" in done.stderr


def test_statistics_in_an_unknown_layout_are_left_alone(torch, tmp_path):
    """A build that has the methods of 2.12, and the statistics of 2.13."""
    torch.needs(13)
    code = (torch.libraries / "libc10_cuda.so").read_bytes()
    for method in ADDED_AFTER_2_12:  # a symbol with a dot is not in the signature
        name = f"22NativeCachingAllocator{len(method)}{method}".encode()
        code = code.replace(name, name[:-1] + b".")
    library = tmp_path / "libc10_cuda.so"
    library.write_bytes(code)
    program = [*START[:2], f"{START[2]}; print(torch.cuda.max_memory_allocated())"]
    done = torch.run(program, tmp_path, **REPLACED, **torch.preloading(library))
    assert done.stdout == "0\n"
    assert "memory_stats() leaves out the tensors on the arena" in done.stderr


def test_another_back_end_is_refused_with_one_line(torch, tmp_path):
    settings = REPLACED | {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"}
    (line,) = torch.run(START, tmp_path, status=2, **settings).stderr.splitlines()
    assert "it isn't the native one" in line
