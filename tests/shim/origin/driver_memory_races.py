"""Loads modules while other threads change what the driver holds. The argument names the case."""

import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from ctypes import CFUNCTYPE, byref, c_int, c_size_t, c_uint64, c_void_p

from driver import allocate_and_free, cuda, make, use_device

ALLOCATION_PINNED = LOCATION_DEVICE = 1
LARGE_BYTES = 1 << 30


def modules_beside(churn):
    """Loads 300 modules, while other threads take far more from the driver and give it back."""
    done = threading.Event()

    def neighbour():
        use_device()
        while not done.is_set():
            churn()

    with ThreadPoolExecutor() as threads:
        neighbours = [threads.submit(neighbour) for _ in range(2)]
        try:
            for _ in range(299):
                make(cuda.cuModuleLoadData, b"")
                time.sleep(0.001)
        finally:
            done.set()
    for finished in neighbours:
        finished.result()
    make(cuda.cuModuleLoadData, b"")  # alone, so that its reading is exact


def modules_beside_blocks():
    modules_beside(lambda: allocate_and_free(LARGE_BYTES))


def modules_beside_trims():
    import mempool

    def churn():
        allocate_and_free(LARGE_BYTES)
        mempool.trim()

    modules_beside(churn)


def modules_beside_a_pool():
    def churn():
        assert cuda.cuMemFreeAsync(allocate_in_stream(), None) == 0
        assert cuda.cuStreamSynchronize(None) == 0

    modules_beside(churn)


def other_thread():
    """Its context is set now, since that polls the driver's pools."""
    thread = ThreadPoolExecutor(1)
    thread.submit(use_device).result()
    return thread


def module_beside(work, stalled_at, then=lambda: None):
    """Loads a module, during which another thread takes `work` as far as the call `stalled_at`."""
    stalled, loaded = threading.Event(), threading.Event()
    neighbour, started = other_thread(), []

    @CFUNCTYPE(None)
    def wait_for_module():
        cuda.simgpu_before(stalled_at, None)
        stalled.set()
        assert loaded.wait(30)

    @CFUNCTYPE(None)
    def start_neighbour():
        cuda.simgpu_before(stalled_at, wait_for_module)
        started.append(neighbour.submit(work))
        assert stalled.wait(30)
        then()

    cuda.simgpu_before(b"cuModuleLoadData", start_neighbour)
    make(cuda.cuModuleLoadData, b"")
    loaded.set()
    started[0].result()


def allocate_in_stream(stream=None):
    return make(cuda.cuMemAllocAsync, c_size_t(LARGE_BYTES), stream)


def module_beside_a_pool_that_grows_and_shrinks():
    """NVML sees the pool with two blocks, but no poll does: a synchronise trims one just before."""
    old, trimmer = allocate_in_stream(), other_thread()
    cuda.simgpu_used_bytes.restype = c_uint64

    @CFUNCTYPE(None)
    def trim_before_poll():
        cuda.simgpu_before(b"cuMemPoolGetAttribute", None)
        trimmer.submit(cuda.cuStreamSynchronize, None)
        while cuda.simgpu_used_bytes(0) > 2 * LARGE_BYTES:
            time.sleep(0.001)

    def free_old():
        assert trimmer.submit(cuda.cuMemFreeAsync, old, None).result() == 0
        cuda.simgpu_before(b"cuMemPoolGetAttribute", trim_before_poll)

    module_beside(allocate_in_stream, b"cuPointerGetAttributes", then=free_old)


def modules_beside_a_warm_pool():
    """During each reading of NVML, another thread reuses a block that its pool already has."""
    neighbour = other_thread()

    def reuse():
        assert cuda.cuMemFreeAsync(allocate_in_stream(), None) == 0

    @CFUNCTYPE(None)
    def wait_for_reuse():
        if threading.current_thread() is threading.main_thread():
            neighbour.submit(reuse).result()

    reuse()
    cuda.simgpu_before_reading(wait_for_reuse)
    for _ in range(20):
        make(cuda.cuModuleLoadData, b".global .b8 table[33554432]")
    cuda.simgpu_before_reading(None)


def module_beside_a_pool_that_is_destroyed():
    pool, block = c_void_p(), c_void_p()
    properties = (c_int * 22)(ALLOCATION_PINNED, 0, LOCATION_DEVICE, 0)
    assert cuda.cuMemPoolCreate(byref(pool), properties) == 0
    assert cuda.cuMemAllocFromPoolAsync(byref(block), c_size_t(LARGE_BYTES), pool, None) == 0
    assert cuda.cuMemFreeAsync(block, None) == 0
    module_beside(lambda: cuda.cuMemPoolDestroy(pool), b"cuMemPoolDestroy")


def module_beside_a_graph_launch():
    stream, graph = make(cuda.cuStreamCreate, 0), c_void_p()
    assert cuda.cuStreamBeginCapture_v2(stream, 0) == 0
    assert cuda.cuMemFreeAsync(allocate_in_stream(stream), stream) == 0
    assert cuda.cuStreamEndCapture(stream, byref(graph)) == 0
    runnable = make(cuda.cuGraphInstantiateWithFlags, graph, c_uint64(0))
    module_beside(lambda: cuda.cuGraphLaunch(runnable, stream), b"cuCtxGetDevice")


def modules_beside_a_stalled_request():
    asked, loaded = threading.Event(), threading.Event()

    @CFUNCTYPE(None)
    def wait_for_modules():
        asked.set()
        assert loaded.wait(30)

    def neighbour():
        use_device()
        allocate_and_free(LARGE_BYTES)

    cuda.simgpu_before(b"cuMemAlloc", wait_for_modules)
    with ThreadPoolExecutor() as threads:
        finished = threads.submit(neighbour)
        assert asked.wait(30)
        for _ in range(20):
            make(cuda.cuModuleLoadData, b"")
        loaded.set()
    finished.result()


def modules_after_a_wrong_charge():
    """A stream is made just as another thread loads a large module, which then goes again."""
    creating, loaded, created = (threading.Event() for _ in range(3))

    @CFUNCTYPE(None)
    def wait_for_module():
        creating.set()
        assert loaded.wait(30)

    @CFUNCTYPE(None)
    def wait_for_stream():
        if cuda.simgpu_calls(b"cuModuleLoadData") and not loaded.is_set():
            loaded.set()
            assert created.wait(30)

    def neighbour():
        use_device()
        assert creating.wait(30)
        module = make(cuda.cuModuleLoadData, b".global .b8 table[268435456]")
        assert cuda.cuModuleUnload(module) == 0

    cuda.simgpu_before(b"cuStreamCreate", wait_for_module)
    cuda.simgpu_before(b"cuMemGetInfo", wait_for_stream)
    with ThreadPoolExecutor() as threads:
        finished = threads.submit(neighbour)
        make(cuda.cuStreamCreate, 0)
        created.set()
    finished.result()
    for _ in range(50):
        make(cuda.cuModuleLoadData, b"")


def modules_beside_a_closing_context():
    """Three are loaded after the driver has destroyed a context, and before the shim knows."""
    make(cuda.cuCtxCreate_v2, 0, 0)
    make(cuda.cuModuleLoadData, b".global .b8 table[268435456]")
    destroyed, loaded = threading.Event(), threading.Event()

    @CFUNCTYPE(None)
    def wait_for_modules():
        destroyed.set()
        assert loaded.wait(30)

    cuda.simgpu_before(b"cuDevicePrimaryCtxGetState", wait_for_modules)
    with ThreadPoolExecutor() as threads:
        threads.submit(cuda.cuDevicePrimaryCtxRelease_v2, 0)
        assert destroyed.wait(30)
        for _ in range(3):
            make(cuda.cuModuleLoadData, b"")
        loaded.set()
    make(cuda.cuModuleLoadData, b"")


use_device()
globals()[sys.argv[1]]()
