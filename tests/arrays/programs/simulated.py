"""Prepares whichever framework is installed for the simulated driver, and runs a program."""

import ctypes
import os
import runpy
import sys
import types
from pathlib import Path

import static_runtime

PACKAGES = Path(os.environ["PYTHONPATH"])
STATIC_RUNTIMES = (
    "cupy_backends/cuda/api/runtime.*.so",
    "cuda/bindings/_internal/runtime.*.so",
    "librmm/lib64/librmm.so",
    "rmm/**/*.so",
)


def empty_module(*_, **__):
    """In place of NVRTC's result."""
    module = sys.modules["cupy"].cuda.function.Module()
    module.load(b"\0")
    return module


for logger in PACKAGES.glob("rapids_logger/lib64/*.so"):
    ctypes.CDLL(str(logger))
for pattern in STATIC_RUNTIMES:
    for library in PACKAGES.glob(pattern):
        static_runtime.redirect(library)

if (PACKAGES / "cupy").exists():
    os.environ["CUPY_ACCELERATORS"] = ""
    if version := os.environ.get("PRETEND_CUPY_VERSION"):
        sys.modules["cupy._version"] = types.ModuleType("cupy._version")
        sys.modules["cupy._version"].__version__ = version
    import cupy

    cupy.cuda.compiler._compile_module_with_cache = empty_module

if (PACKAGES / "jax").exists():
    os.environ |= {"JAX_PLATFORMS": "cuda", "JAX_SKIP_CUDA_CONSTRAINTS_CHECK": "1"}
    os.environ["XLA_FLAGS"] = "--xla_gpu_autotune_level=0 --xla_gpu_enable_command_buffer="
    from jax._src import hardware_utils

    hardware_utils.has_visible_nvidia_gpu = lambda: True

del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
