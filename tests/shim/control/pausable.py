"""More for a puppet to do in the tests of pausing: `pausable.NAME(...)`."""

import ctypes
import os
import sys
import threading
from ctypes import byref, c_size_t, c_void_p

from __main__ import MIB, cuda, made_by, try_alloc

context = made_by(cuda.cuDevicePrimaryCtxRetain, 0)
blocks = {}  # the size in MiB, by address
threads, callbacks = [], []


def pattern(block):
    return (block.to_bytes(8, "little") + b"odd") * (blocks[block] * MIB // 11)


def keep(mib):
    block = try_alloc(mib)
    blocks[block] = mib
    data = pattern(block)
    assert cuda.cuMemcpyHtoD_v2(c_void_p(block), data, c_size_t(len(data))) == 0
    return block


def free(block):
    del blocks[block]
    return cuda.cuMemFree_v2(c_void_p(block))


def is_intact():
    for block in blocks:
        data = pattern(block)
        found = ctypes.create_string_buffer(len(data))
        if cuda.cuMemcpyDtoH_v2(found, c_void_p(block), c_size_t(len(data))) or found.raw != data:
            return False
    return bool(blocks)


def in_thread(function=is_intact):
    """Starts it, for `result`."""

    def run():
        cuda.cuCtxSetCurrent(context)
        thread.result = function()

    thread = threading.Thread(target=run, daemon=True)
    threads.append(thread)
    thread.start()


def result():
    thread = threads.pop()
    thread.join()
    return thread.result


def is_waiting():
    return threads[-1].is_alive()


def free_mib():
    free_bytes = c_size_t()
    assert cuda.cuMemGetInfo_v2(byref(free_bytes), None) == 0
    return free_bytes.value // MIB


def begin_capture():
    stream = made_by(cuda.cuStreamCreate, 1)
    assert cuda.cuStreamBeginCapture_v2(stream, 0) == 0
    return stream.value


def end_capture(stream):
    return cuda.cuStreamEndCapture(c_void_p(stream), byref(c_void_p()))


def add_fill_node(block):
    fill = (ctypes.c_uint64 * 5)(block, 0, 1 << 32, 16, 1)  # 16 elements of one byte, in one row
    graph = made_by(cuda.cuGraphCreate, 0)
    return cuda.cuGraphAddMemsetNode(byref(c_void_p()), graph, None, c_size_t(0), fill, context)


def memory_type(block):
    kind = ctypes.c_uint()
    return cuda.cuPointerGetAttribute(byref(kind), 2, c_void_p(block)), kind.value


def use_managed():
    made_by(cuda.cuMemAllocManaged, c_size_t(MIB), 1)


def register(block):
    """Sets CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, as GPUDirect RDMA requires."""
    return cuda.cuPointerSetAttribute(byref(ctypes.c_uint(1)), 6, c_void_p(block))


def stall(call, function, until):
    """Starts `function`, and returns when it is in the driver's `call`. It stays there until the
    shim calls `until`."""
    entered, may_go = threading.Event(), threading.Event()

    def wait():
        if threading.current_thread() is threads[-1]:
            entered.set()
            may_go.wait()

    def let_go():
        may_go.set()
        cuda.simgpu_before(call, None)
        cuda.simgpu_before(until, None)

    for name, action in [(call, wait), (until, let_go)]:
        callbacks.append(ctypes.CFUNCTYPE(None)(action))
        cuda.simgpu_before(name, callbacks[-1])
    in_thread(function)
    entered.wait()


def keep_on_device(device, mib):
    assert cuda.cuCtxSetCurrent(made_by(cuda.cuDevicePrimaryCtxRetain, device)) == 0
    return keep(mib)


def fork_and_exit():
    """The child's status. It gets error 3 from CUDA, as any child does, and doesn't wait."""
    child = os.fork()
    if child == 0:
        ctypes.CDLL(None).exit(cuda.cuMemsetD8_v2(c_void_p(*blocks), 0, c_size_t(1)))
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


sys.modules["__main__"].pausable = sys.modules[__name__]
