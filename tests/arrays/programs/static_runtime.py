"""Points the CUDA runtime that a library links statically at the tests' own, in memory. NVIDIA's
runtime works only on NVIDIA's driver."""

import bisect
import ctypes
import mmap
import re
import struct
import subprocess
from collections import defaultdict
from pathlib import Path

LOAD_ADDRESS = re.compile(rb"[\x48\x4c]\x8d[\x05\x0d\x15\x1d\x35\x3d](?=(....))", re.DOTALL)  # lea
NAME = re.compile(rb"(?<=\0)cuda[A-Z][a-zA-Z0-9]+(?:_v2)?(?=\0)")
LARGEST_BYTES = 4096  # a Cython module's initialisation may name one too


def runtime_functions(path):
    """Their offsets by name. The library may be stripped, but each function passes its own name to
    profilers, and the unwind tables say where it begins."""
    data = Path(path).read_bytes()
    names = {found.start(): found[0].decode() for found in NAME.finditer(data)}
    frames = subprocess.check_output(["readelf", "--debug-dump=frames", path], text=True)
    starts = sorted(int(start, 16) for start in re.findall(r" pc=(\w+)", frames))
    named = defaultdict(set)
    for found in LOAD_ADDRESS.finditer(data):
        if name := names.get(found.end() + 4 + struct.unpack("i", found[1])[0]):
            named[starts[bisect.bisect(starts, found.start()) - 1]].add(name)
    ends = dict(zip(starts, starts[1:], strict=False))
    return {
        start: name
        for start, (name, *others) in named.items()
        if not others and ends.get(start, start) - start < LARGEST_BYTES
    }


def redirect(path):
    ours, libc = ctypes.CDLL("libcudart.so.13"), ctypes.CDLL(None)
    base = ctypes.c_size_t.from_address(ctypes.CDLL(str(path))._handle).value
    for offset, name in runtime_functions(path).items():
        target = ctypes.cast(getattr(ours, name, ours.cudaSucceed), ctypes.c_void_p).value
        page = ctypes.c_size_t((base + offset) & -mmap.PAGESIZE)
        everything = mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC
        assert libc.mprotect(page, ctypes.c_size_t(2 * mmap.PAGESIZE), everything) == 0
        jump = b"\x48\xb8" + struct.pack("Q", target) + b"\xff\xe0"  # movabs rax; jmp rax
        ctypes.memmove(base + offset, jump, len(jump))
