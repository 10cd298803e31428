"""Makes the driver take memory of its own. Each case is a function, which the argument names."""

import sys
from ctypes import byref, c_size_t, c_uint64, c_void_p, pointer

from driver import cuda, make, use_device

LIMIT_STACK_SIZE = 0


def launch(kernel):
    parameters = (c_void_p * 1)(c_void_p.from_buffer(pointer(c_uint64())))
    assert cuda.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, None, parameters, None) == 0


def leaks_one():
    stream = c_void_p()
    assert cuda.cuStreamCreate(byref(stream), 0) == 0
    return stream


def streams():
    for _ in range(200):
        borrowed = make(cuda.cuStreamCreate, 0)  # always the one that needs a new slab
        assert cuda.cuStreamDestroy_v2(borrowed) == 0
        leaks_one()


def destroyed_streams():
    for stream in [leaks_one() for _ in range(40)]:
        assert cuda.cuStreamDestroy_v2(stream) == 0


def endless_streams():
    while True:
        leaks_one()


def endless_modules():
    while True:
        make(cuda.cuModuleLoadData, b".global .b8 table[8388608]")


def endless_contexts():
    while True:
        make(cuda.cuCtxCreate_v2, 0, 0)


def events():
    for _ in range(40):
        make(cuda.cuEventCreate, 0)


def graphs():
    graph = make(cuda.cuGraphCreate, 0)
    made = [make(cuda.cuGraphInstantiateWithFlags, graph, c_uint64(0)) for _ in range(5)]
    assert cuda.cuGraphExecDestroy(made[0]) == 0


def modules():
    made = [make(cuda.cuModuleLoadData, b".global .b8 table[8388608]") for _ in range(3)]
    assert cuda.cuModuleUnload(made[0]) == 0


def libraries():
    for _ in range(10):  # each gets the handles of the last
        library = make(
            cuda.cuLibraryLoadData, b".global .b8 t[8388608]", None, None, 0, None, None, 0
        )
        launch(make(cuda.cuLibraryGetKernel, library, b"any"))
        assert cuda.cuLibraryUnload(library) == 0
    library = make(cuda.cuLibraryLoadData, b".global .b8 t[8388608]", None, None, 0, None, None, 0)
    launch(make(cuda.cuLibraryGetKernel, library, b"any"))


def local_memory():
    kernel = make(cuda.cuModuleGetFunction, make(cuda.cuModuleLoadData, b""), b"test_hungry")
    launch(kernel)
    assert cuda.cuCtxSetLimit(LIMIT_STACK_SIZE, c_size_t(0)) == 0
    launch(kernel)


def modules_after_shared_pages():
    """Each pair of blocks shares a page, in either order."""
    for sizes in [(1280, 768)] * 20 + [(768, 1280)] * 20:
        for kib in sizes:
            make(cuda.cuMemAlloc_v2, c_size_t(kib << 10))
    for _ in range(10):
        make(cuda.cuModuleLoadData, b"")


def reset():
    streams()
    local_memory()
    assert cuda.cuDevicePrimaryCtxReset_v2(0) == 0


use_device()
globals()[sys.argv[1]]()
