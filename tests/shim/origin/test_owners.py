"""Who owns an allocation, and whether it fills a framework's cache, follow from its callers."""

import shutil

import pytest
from harness import mempool, read_events
from origins import PROGRAMS, PYTHON, TRACE, by_size, run_traced

# Allocates twice through a chain of libraries, outermost first, and prints the driver's count.
THROUGH_CHAIN = """
import ctypes, sys
from driver import cuda, use_device
use_device()
first, *rest = [ctypes.CDLL(path).pass_on for path in sys.argv[1:]]
chain = (ctypes.c_void_p * len(sys.argv))(*[ctypes.cast(link, ctypes.c_void_p) for link in rest])
for _ in range(4):
    first(ctypes.c_size_t(1 << 20), chain)
print(cuda.simgpu_calls(b"cuMemAlloc"))
"""

CUDART = "libcudart-a1b2c3.so.13"
CUPY_RUNTIME = "site-packages/cupy_backends/cuda/api/runtime.cpython-312.so"
CUPY_POOL = "site-packages/cupy/cuda/memory.cpython-312.so"
XLA = "site-packages/jax_plugins/xla_cuda13/xla_cuda_plugin.so"
TORCH_CACHE = ["libtorch_cuda.so", "libc10_cuda.so", CUDART]


def make_libraries(names, folder):
    paths = [folder / name for name in names]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(PROGRAMS / "library.so", path)
    return paths


def allocate_through(names, folder, **settings):
    """How many of the four allocations were the driver's. A stack is pooled after two frees."""
    command = [PYTHON, "-c", THROUGH_CHAIN, *make_libraries(names, folder)]
    return int(run_traced(command, folder, **settings).stdout)


@pytest.mark.parametrize(
    ("chain", "owner", "is_cache"),
    [
        (["libmine.so", CUDART], "program", False),
        (["libtorch_cuda.so", "libcudnn_graph.so.9", CUDART], "dnn", False),
        (["libcudnn.so.9", "libcublasLt.so.13"], "blas", False),
        (["libtorch_cuda.so", "libnccl.so.2", "libfabric.so.1"], "nccl", False),
        ([CUPY_POOL, "libcufft.so.12"], "fft", False),
        (["libdnnl.so.3"], "onednn", False),
        (TORCH_CACHE, "torch", True),
        (["libtorch_cuda.so", CUDART], "torch", True),
        (["libtorch_cuda_linalg.so", "libcusolver.so.12"], "torch", False),
        (["libtorch_cpu.so", "my_extension.so", CUDART], "program", False),
        ([CUPY_POOL, CUPY_RUNTIME], "cupy", True),
        ([CUPY_RUNTIME], "program", False),
        ([CUPY_POOL, CUPY_RUNTIME, "site-packages/cuda/bindings/cyruntime.so"], "cupy", True),
        ([XLA], "jax", True),
        (["libtensorflow_framework.so.2"], "tensorflow", True),
        (["libonnxruntime_providers_cuda.so", CUDART], "onnxruntime", True),
        (["libggml-cuda.so", CUDART], "ggml", False),
        (["librmm.so"], "rmm", False),
        (["libcudnn_tools/libmine.so"], "program", False),
    ],
)
def test_the_callers_tell_the_owner(chain, owner, is_cache, tmp_path):
    driver_allocs = allocate_through(chain, tmp_path)
    origin = by_size(tmp_path / TRACE)[1 << 20]
    assert (origin.owner, origin.event.get("framework", False)) == (owner, is_cache)
    assert driver_allocs == (4 if is_cache or owner == "nccl" else 2)


@pytest.mark.parametrize(
    ("chain", "settings", "driver_allocs"),
    [
        (TORCH_CACHE, {}, 4),
        (TORCH_CACHE, {"PYTORCH_NO_CUDA_MEMORY_CACHING": 0}, 4),
        (TORCH_CACHE, {"PYTORCH_NO_CUDA_MEMORY_CACHING": 1}, 2),
        ([XLA], {}, 4),
        ([XLA], {"XLA_PYTHON_CLIENT_ALLOCATOR": "platform"}, 2),
        ([XLA], {"XLA_PYTHON_CLIENT_ALLOCATOR": "address"}, 2),
    ],
)
def test_a_framework_is_pooled_only_with_its_cache_off(chain, settings, driver_allocs, tmp_path):
    assert allocate_through(chain, tmp_path, MEMPOOL_TRACE="off", **settings) == driver_allocs


@pytest.mark.parametrize(
    ("library", "lost"),
    [
        ("libc10_cuda.so", "PyTorch's tensors"),
        ("libtorch_cuda.so", "cuBLAS's workspaces"),
        ("libtorch_cpu.so", "the line that calls backward()"),
    ],
)
def test_a_framework_without_the_expected_symbols_says_what_is_lost(library, lost, tmp_path):
    command = [PYTHON, "-c", THROUGH_CHAIN, *make_libraries([library], tmp_path)]
    (line,) = run_traced(command, tmp_path, MEMPOOL_LOG="quiet").stderr.splitlines()
    (notice,) = read_events(tmp_path / TRACE, "notice")
    assert line == f"mempool: {notice['text']}"
    assert lost in line
    assert lost in mempool("stats", tmp_path / TRACE).stderr
    assert run_traced(command, tmp_path, MEMPOOL_TRACE="off").stderr == ""


CUPY_ARRAYS = """
import ctypes, sys
from driver import cuda, use_device
use_device()
core, memory = map(ctypes.CDLL, sys.argv[1:])
callback = ctypes.CFUNCTYPE(None)
size = ctypes.c_size_t(1 << 20)
allocate = callback(lambda: memory._ZL46__pyx_pw_4cupy_4cuda_6memory_6Memory_1__init__(size))
pool = memory._ZL59__pyx_f_4cupy_4cuda_6memory_22SingleDeviceMemoryPool_malloc
for allocator in (callback(lambda: pool(allocate)), allocate):
    for _ in range(5):
        core.call_back(allocator)
    print(cuda.simgpu_calls(b"cuMemAlloc"))
"""


@pytest.mark.parametrize("trace", [TRACE, "off"])
def test_cupy_is_pooled_only_without_its_own_pool(trace, tmp_path):
    paths = make_libraries(["site-packages/cupy/_core/core.so", CUPY_POOL], tmp_path)
    done = run_traced([PYTHON, "-c", CUPY_ARRAYS, *paths], tmp_path, MEMPOOL_TRACE=trace)
    assert done.stdout.split() == ["5", "7"]


def test_a_library_is_known_after_its_file_is_deleted(tmp_path):
    shutil.copy(PROGRAMS / "library.so", tmp_path / "libnccl.so.2")
    program = """
import ctypes, os, driver
library = ctypes.CDLL("./libnccl.so.2")
os.remove("libnccl.so.2")
driver.use_device()
library.request(ctypes.c_size_t(1))
"""
    run_traced([PYTHON, "-c", program], tmp_path)
    origin = by_size(tmp_path / TRACE)[1]
    assert (origin.owner, origin.native[0][0]) == ("nccl", str(tmp_path / "libnccl.so.2"))
