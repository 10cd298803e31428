"""Allocates from all sorts of Python stacks, and prints each stack as Python itself sees it."""

import asyncio
import ctypes
import gc
import itertools
import json
import os
import sys
import threading

from driver import allocate_and_free, use_device

sizes = itertools.count(1)


def allocate():
    size, frames, frame = next(sizes), [], sys._getframe(1)
    allocate_and_free(size)
    while frame:
        code = frame.f_code
        name = getattr(code, "co_qualname", code.co_name)
        frames.append((code.co_filename, name, frame.f_lineno))
        frame = frame.f_back
    os.write(1, f"{json.dumps([size, frames])}\n".encode())


class Layer:
    def __init__(self):
        allocate()

    def __call__(self):
        allocate()
        allocate()

    @property
    def weights(self):
        allocate()


def batches():
    allocate()
    yield
    allocate()


async def serve():
    await asyncio.sleep(0)
    allocate()


def recurse(depth):
    return recurse(depth - 1) if depth else allocate()


def kinds_of_call():
    for _ in range(100):  # often enough for the interpreter to specialise the calls
        layer = Layer()
        layer()
        _ = layer.weights
        list(batches())
        [allocate() for _ in range(2)]
        sorted([1], key=lambda _: allocate())
    asyncio.run(serve())
    recurse(100)


def under_a_tracer():
    def tracer(*_):
        return tracer

    sys.settrace(tracer)
    kinds_of_call()


def threads():
    def work():
        use_device()
        for depth in range(20):
            recurse(depth)

    workers = [threading.Thread(target=work) for _ in range(4)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()


def generated_code():
    addresses = set()
    for number in range(300):
        code = compile("\n" * (number % 7) + "allocate()", f"made_{number:03}.py", "exec")
        addresses.add(id(code))
        exec(code)
        del code
        gc.collect()
    assert len(addresses) < 100, "the addresses of code objects are to be reused"


def odd_names():
    for name in ["größe", "大小", "\U00020000"]:
        source = f"def {name}():\n    allocate()\n{name}()"
        exec(compile(source, f'/{name} "\n.py', "exec"), {"allocate": allocate})
    exec(compile("allocate()", os.fsdecode(b"/caf\xe9.py"), "exec"))


def very_deep():
    sys.setrecursionlimit(5000)
    recurse(1500)


def while_a_tracer_is_installed():
    """A thread that turns tracing on publishes a code object's tables before it fills them."""
    code = sys._getframe().f_code
    words = (ctypes.c_uint64 * (type(code).__basicsize__ // 8)).from_address(id(code))
    before = list(words)
    sys.monitoring.use_tool_id(0, "tracer")
    sys.monitoring.set_local_events(0, code, sys.monitoring.events.LINE)
    # co_monitoring is the last pointer that tracing has set.
    monitoring = max(i for i, word in enumerate(words) if not before[i] and word > 1 << 20)
    sys.monitoring.set_local_events(0, code, 0)
    usual, words[monitoring] = words[monitoring], 8
    allocate_and_free(1)  # with half-made tables
    words[monitoring] = usual


def exit_with_busy_daemons():
    def work(started):
        use_device()
        while True:
            allocate_and_free(1)
            started.set()

    for _ in range(4):
        started = threading.Event()
        threading.Thread(target=work, args=[started], daemon=True).start()
        started.wait()


use_device()
globals()[sys.argv[1]]()
