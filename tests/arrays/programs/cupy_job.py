"""Each function is a case. What one returns is printed as JSON."""

import ctypes
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import cupy

MIB = 1 << 20
pool = cupy.get_default_memory_pool()


def array(size):
    return cupy.empty(size, "uint8")


def counts():
    """Keeps its arrays to the end, so that the trace ends in the state that is printed."""

    class Counter(cupy.cuda.MemoryHook):
        allocs = 0

        def malloc_postprocess(self, mem_size, **_):
            Counter.allocs += mem_size > 0

    def work(seed):
        with Counter():
            made = [array(1 + seed * 7919 * n % (3 * MIB)) for n in range(200)]
            return [(each + 1)[1:] for each in made[::9]]

    with Counter():
        first = array(5 * MIB + 1)  # first
        array(0)
        early = pool.malloc(size=MIB)
        early.mem.free()
        with cupy.cuda.Stream():
            other = array(7 * MIB)
    with ThreadPoolExecutor(4) as threads:
        kept = list(threads.map(work, range(1, 9)))
    pool.free_all_blocks()
    del early
    return {"allocs": Counter.allocs, "bytes": pool.used_bytes()}, [first, other, kept]


def leak():
    scratch = array(1024 * MIB)
    del scratch
    state, frames = cupy.ones((2048, 2048), "float32"), []
    for _ in range(50):
        state = state + 0.1 * (cupy.roll(state, 1, 0) - state)
        frames.append(state.copy())  # leak
        if sys.argv[2:] == ["fixed"]:
            frames.clear()


def over_limit():
    pool.set_limit(64 * MIB)
    kept = array(40 * MIB)
    return kept, array(48 * MIB)  # over the limit


def retried():
    """The pool is refused, frees its cache, and succeeds."""
    size = cupy.cuda.runtime.memGetInfo()[0] // 5 * 3
    array(size)
    array(size + 8 * MIB)


def full():
    size = cupy.cuda.runtime.memGetInfo()[0] // 5 * 3
    kept = array(size)
    return kept, array(size)  # full


def other_pools():
    with cupy.cuda.using_allocator(cupy.cuda.MemoryPool(cupy.cuda.malloc_managed).malloc):
        array(3 * MIB)
    cupy.cuda.memory.SingleDeviceMemoryPool().malloc(4 * MIB)
    with cupy.cuda.Device(cupy.cuda.runtime.getDeviceCount() - 1):
        array(5 * MIB)
    cupy.cuda.set_allocator(None)
    array(6 * MIB)
    print(cupy.cuda.runtime.getDeviceCount() - 1)


def pool_in_pool():
    cupy.cuda.set_allocator(cupy.cuda.MemoryPool(pool.malloc).malloc)
    for _ in range(50):
        array(MIB), array(2 * MIB)


def forked():
    kept = array(MIB)
    if os.fork() == 0:
        del kept
        os._exit(0)
    assert os.wait()[1] == 0


if result := globals()[sys.argv[1]]():
    print(json.dumps(result[0]), flush=True)
    ctypes.CDLL(None)._exit(0)  # through the shim, which ends the trace
