"""Real releases of CuPy, JAX, TensorFlow, RMM, ONNX Runtime and ggml, with stubs for NVIDIA's
libraries, over the simulated driver. Their kernels compute nothing."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

from harness import ROOT, SIM, run
from origins import TRACE
from versions import stubs

HERE = Path(__file__).parent
PROGRAMS = HERE / "programs"
DEPS = ROOT / os.environ.get("DEPS", ".deps")
PYTHON = DEPS / "python3.12/bin/python"

# What pip installs for each release. The last of a framework is its newest.
JAX_NEEDS = "numpy==2.6.0 scipy==1.18.1 ml_dtypes==0.7.0 opt_einsum==3.4.0"
BINDINGS = "numpy==2.6.0 cuda-bindings==13.5.1 cuda-pathfinder==1.10.2"
RELEASES = {
    "cupy-13.6.0": "cupy-cuda13x==13.6.0 numpy==2.5.5",
    "cupy-14.2.0": "cupy-cuda13x==14.2.0 numpy==2.5.5",
    "cupy-14.3.0": f"cupy-cuda13x==14.3.0 cuda-core==1.3.1 nvmath-python==1.1.0 {BINDINGS}",
    "jax-0.6.2": f"jax==0.6.2 jax-cuda12-plugin==0.6.2 {JAX_NEEDS}",
    "jax-0.11.2": f"jax==0.11.2 jax-cuda13-plugin==0.11.2 {JAX_NEEDS}",
    "jax-0.12.2": f"jax==0.12.2 jax-cuda13-plugin==0.12.2 {JAX_NEEDS}",
    "tensorflow-2.18.1": "tensorflow==2.18.1",
    "tensorflow-2.22.1": "tensorflow==2.22.1 numpy==2.3.5",
    "rmm-25.10.0": f"rmm-cu13==25.10.0 {BINDINGS}",
    "rmm-26.10.0": f"rmm-cu13==26.10.0 rapids-logger==0.3.0 {BINDINGS}",
    "onnxruntime-1.32.0": "onnxruntime-gpu==1.32.0 numpy==2.6.0",
    "ggml-7700": "llama.cpp=7700=cuda130_he6c2680_0",  # from conda-forge
}
USUAL = ["cupy-14.3.0", "jax-0.12.2", "rmm-26.10.0"]
PIP = "-m pip install -q --no-cache-dir --no-compile --only-binary=:all: --target"
CONDA = "micromamba create -qy --no-deps --override-channels -c conda-forge --prefix"

# The libraries that import NVIDIA's functions, or look them up under the names of their own stubs.
CALLERS = (
    "jax_plugins/*/xla_cuda_plugin.so",
    "tensorflow/libtensorflow_*.so.2",
    "onnxruntime/capi/*_providers_cuda.so",
    "lib/libggml-cuda.so",
)
THEIR_FUNCTIONS = re.compile(
    r" [tTU] ((?:__cuda|cu(?:da|dnn|blas|fft|rand|solver|sparse|Tensor))[A-Z]\w*)(?:@.*)?$",
    re.M,
)
THEIR_LIBRARIES = (
    *("cudart.so.12", "cudnn.so.9", "cublas.so.12", "cublas.so.13", "cublasLt.so.12"),
    *("cublasLt.so.13", "cufft.so.11", "cufft.so.12", "curand.so.10", "cusolver.so.11"),
    *("cusolver.so.12", "cusparse.so.12", "nvrtc.so.13"),
)


def fetch(release):
    folder = DEPS / "frameworks" / release / "site-packages"  # by that name it isn't user code
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            target = Path(scratch, folder.name)
            tool = CONDA.split() if release.startswith("ggml") else [PYTHON, *PIP.split()]
            pretend = os.environ | {"CONDA_OVERRIDE_CUDA": "13.0"}
            subprocess.run([*tool, target, *RELEASES[release].split()], env=pretend, check=True)
            target.rename(folder)
    return folder


def build_stubs(callers, folder):
    """One library has all the functions, and each of NVIDIA's names is a link to it."""
    names = {"cudaSucceed", "cudnnCreate", "cudnnSetStream", "cudnnDestroy"}  # only looked up
    for library in callers:
        for table in ("-p", "-pD"):
            symbols = subprocess.run(["nm", table, library], capture_output=True, text=True)
            names.update(THEIR_FUNCTIONS.findall(symbols.stdout))
    lines = (f"__attribute__((weak)) int {name}(void) {{ return 0; }}\n" for name in names)
    (folder / "stubs.c").write_text("".join(lines))
    sources = [stubs.RUNTIME, HERE / "runtime.c", folder / "stubs.c"]
    stubs.compile_c("-shared", "-o", folder / "libcudart.so.13", *sources, f"-L{SIM}", "-lcuda")
    for name in THEIR_LIBRARIES:
        (folder / f"lib{name}").symlink_to("libcudart.so.13")


class Simulated:
    """Runs the programs of one release."""

    def __init__(self, release, folder):
        self.name = release.split("-")[0]
        self.packages = fetch(release)
        self.stubs = folder
        build_stubs([path for name in CALLERS for path in self.packages.glob(name)], folder)

    def run(self, program, arguments, folder, **settings):
        """Leaves the trace at folder / TRACE."""
        usual = {
            "sim": False,
            "LD_LIBRARY_PATH": f"{self.stubs}:{SIM}",
            "PYTHONPATH": self.packages,
            "PYTHONDONTWRITEBYTECODE": "",
            "PYTHONPYCACHEPREFIX": self.packages.parent / "bytecode",
            "SIMGPU_MEMORY": "4G",
            "SIMGPU_DEVICES": 2,
            "MEMPOOL_TRACE": TRACE,
        }
        command = [PYTHON, PROGRAMS / "simulated.py", PROGRAMS / program, *arguments]
        return run(command, cwd=folder, timeout=300, **usual | settings)
