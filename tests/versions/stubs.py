"""Builds NVIDIA's libraries for a PyTorch wheel, from the list of what the wheel imports."""

import re
import subprocess
from collections import defaultdict
from pathlib import Path

from harness import ROOT, SIM

RUNTIME = Path(__file__).with_name("runtime.c")
NVIDIAS = re.compile(r"lib(cu(?!da\.so)|nccl|nv)")
THEIR_FUNCTIONS = re.compile(r"(__cuda|cuda|cu[a-z]|cuFile|nccl|nvrtc|nvtx|nvshmem|nvJit)[\w]*$")
RETURNS_TEXT = re.compile(r"Get(Error|Status)(String|Name)$|ncclGetLastError")


def output_of(*command):
    return subprocess.check_output(command, text=True)


def cuda_includes():
    return output_of(ROOT / "scripts/cuda-includes").split()


def compile_c(*arguments):
    subprocess.run(["cc", "-Wall", "-Wextra", "-fPIC", *cuda_includes(), *arguments], check=True)


def imports_of(libraries):
    """The libraries that are needed, and the functions of each symbol version ("" for none)."""
    needed = set(re.findall(r"NEEDED +(\S+)", output_of("objdump", "-p", *libraries)))
    needed = set(filter(NVIDIAS.match, needed)) - {library.name for library in libraries}
    functions = defaultdict(set)
    for symbol in re.findall(r" U (\S+)", output_of("nm", "-Du", *libraries)):
        name, _, version = symbol.partition("@")
        if THEIR_FUNCTIONS.match(name):
            functions[version].add(name)
    return needed, functions


def build(wheel, folder):
    """One library has all the functions, and each name that the wheel needs is a link to it."""
    needed, functions = imports_of(list((wheel / "torch/lib").glob("lib*.so*")))
    (runtime,) = [name for name in needed if name.startswith("libcudart")]
    # PyTorch insists on finding these, and the simulated driver has only some.
    nvml = re.findall(
        rb"\0(nvml\w+[^\W_])(?=\0)", (wheel / "torch/lib/libc10_cuda.so").read_bytes()
    )
    simulated = output_of("nm", "-D", SIM / "libcuda.so.1").split()
    functions[""] |= {name.decode() for name in nvml} - set(simulated)
    stubs = (
        f'__attribute__((weak)) const char *{name}(void) {{ return "from a stub"; }}\n'
        if RETURNS_TEXT.search(name)
        else f"__attribute__((weak)) int {name}(void) {{ return 0; }}\n"
        for name in set().union(*functions.values())
    )
    versions = (f"{name} {{ {'; '.join(names)}; }};\n" for name, names in functions.items() if name)
    (folder / "stubs.c").write_text("".join(stubs))
    (folder / "versions.map").write_text("".join(versions))
    sources = [RUNTIME, folder / "stubs.c", f"-Wl,--version-script,{folder}/versions.map"]
    compile_c("-shared", "-o", folder / runtime, *sources, f"-L{SIM}", "-lcuda")
    for name in needed - {runtime} | {"libnvidia-ml.so.1"}:
        (folder / name).symlink_to(runtime)
    return folder / runtime
