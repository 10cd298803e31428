"""A CUDA process that evaluates each line of its input, and prints the value."""

import ctypes
import os  # noqa: F401 - for those lines
import sys

cuda = ctypes.CDLL("libcuda.so.1")
MIB = 1 << 20


def made_by(call, *arguments):
    out = ctypes.c_void_p()
    assert call(ctypes.byref(out), *arguments) == 0
    return out


def try_alloc(mib):
    """The block, or None."""
    block = ctypes.c_void_p()
    cuda.cuMemAlloc_v2(ctypes.byref(block), ctypes.c_size_t(mib * MIB))
    return block.value


def fill_cache(mib, count=8):
    for _ in range(8):  # often enough for any pool to keep them
        for block in [try_alloc(mib // count) for _ in range(count)]:
            assert cuda.cuMemFree_v2(ctypes.c_void_p(block)) == 0


def used_mib(device=0):
    cuda.simgpu_used_bytes.restype = ctypes.c_uint64
    return cuda.simgpu_used_bytes(device) // MIB


def cache_pinned(mib):
    block = made_by(cuda.cuMemHostAlloc, ctypes.c_size_t(mib * MIB), 0)
    assert cuda.cuMemFreeHost(block) == 0


def start_kernel():
    """It runs until its flag, which this returns, is set."""
    flag = made_by(cuda.cuMemHostAlloc, ctypes.c_size_t(4), 0)
    module = made_by(cuda.cuModuleLoadData, b".visible .entry test_spin(.param .u64 flag) {}")
    kernel = made_by(cuda.cuModuleGetFunction, module, b"test_spin")
    parameters = (ctypes.c_void_p * 4)(*[ctypes.addressof(flag)] * 4)
    assert cuda.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, None, parameters, None) == 0
    return ctypes.c_uint32.from_address(flag.value)


def export(block):
    """The status, and the handle."""
    handle = ctypes.create_string_buffer(64)
    return cuda.cuIpcGetMemHandle(handle, ctypes.c_void_p(block)), handle.raw


class Handle(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_ubyte * 64)]


def open_handle(handle):
    block = ctypes.c_void_p()
    return cuda.cuIpcOpenMemHandle_v2(ctypes.byref(block), Handle.from_buffer_copy(handle), 1)


assert cuda.cuInit(0) == 0
assert cuda.cuCtxSetCurrent(made_by(cuda.cuDevicePrimaryCtxRetain, 0)) == 0
for line in sys.stdin:
    print(repr(eval(line)), flush=True)
