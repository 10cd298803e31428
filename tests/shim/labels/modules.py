"""modules.py LIBRARY CASE: modules that are called as PyTorch's are, with and without the GIL.
Prints the size of each tensor, and the path that it should get."""

import ctypes
import gc
import itertools
import sys
import threading
import types
import weakref

import driver

ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL)
with_gil, without_gil = ctypes.PyDLL(None), ctypes.CDLL(None)
is_tracing = with_gil._ZN5torch3jit6tracer15getTracingStateEv
report = without_gil._ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE
report.argtypes = [ctypes.c_int64] * 5
CUDA = 1
sizes, expected = itertools.count(1 << 20, 512), []


def allocate(path):
    size = next(sizes)
    expected.append((size, path))
    report(size, size, 0, 0, CUDA)


class Module:
    def __init__(self, **children):
        self._modules = children

    def _wrapped_call_impl(self, *args):
        return self._call_impl(*args)

    def _call_impl(self, *args):
        is_tracing()
        return (lambda: self.forward(*args))()  # `self` is in a cell, as in PyTorch

    def _apply(self):
        pass

    __call__ = _wrapped_call_impl

    def forward(self, path):
        for name, child in list(self._modules.items()):
            child(f"{path}.{name}".lstrip("."))
        allocate(path)


def tree(**more):
    return Module(left=Module(leaf=Module(), größe=Module()), right=Module(), **more)


def lifetimes():
    for i in range(300):
        root = tree(**{f"only{i}": Module()})
        root.cycle = root if i % 2 else None
        root("")
        alive = weakref.ref(root)
        del root
        gc.collect(0 if alive() is None else 2)
        assert alive() is None


def threads():
    def work(number):
        for i in range(100):
            tree(**{f"thread{number}": Module(**{f"round{i % 7}": Module()})})("")

    sys.setswitchinterval(1e-5)
    workers = [threading.Thread(target=work, args=[number]) for number in range(4)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()


def odd_callers():
    def generator(gone):
        del gone
        yield (lambda: tree()(""))()

    class Slotted:
        __slots__ = ()

        def call(self):
            next(generator(self))

    class Broken(Module):
        def forward(self, path):
            allocate(path)

    Slotted().call()
    for children in None, 5, {1: Module(), "none": None, "\udce9": Module()}:
        broken = Broken()
        broken._modules = children
        Module(broken=broken)("")


def without_the_gil():
    global is_tracing
    is_tracing = without_gil._ZN5torch3jit6tracer15getTracingStateEv
    tree()("")
    expected[:] = [(size, None) for size, _ in expected]


def too_many_modules():
    """A root takes the last place. Then comes a new child, and a new root."""

    def leaf(name, path):
        return type(name, (Module,), {"forward": lambda _: allocate(path)})()

    known = Module(**{f"m{i}": Module() for i in range((1 << 18) - 2)})
    known.forward = lambda: None
    known()
    leaf("Last", "")()
    parent = known._modules["m7"]
    parent.forward = parent._modules["new"] = leaf("Child", "m7")
    parent()
    leaf("Unnamed", None)()


def too_many_labels():
    """Each pair of a line and a module is new."""
    lines = compile("allocate(path)\n" * 512, "lines.py", "exec")
    leaf = type("Leaf", (Module,), {"forward": lambda _, path: exec(lines, globals(), locals())})
    root = Module(**{f"m{i}": leaf() for i in range(256)})
    root("")
    expected[-1] = expected[-1][0], None  # the root's own


def generated_code():
    """Allocates as if from each line of a file."""
    path, count = sys.argv[3:]
    for before in range(int(count)):
        code = compile("\n" * before + "allocate(None)", path, "exec")
        exec(code.replace(co_name="call", co_qualname="call"))


def unknown_nodes():
    """The backward pass runs nodes whose numbers aren't where the shim looks for them."""

    class Recorded(Module):
        def forward(self, _):
            without_gil._ZN2at15sequence_number17get_and_incrementEv()

    Recorded()("")
    run_node = without_gil[
        "_ZN5torch8autograd6Engine17evaluate_functionERSt10shared_ptrINS0_9GraphTaskEEPNS0_4NodeE"
        "RNS0_11InputBufferERKS2_INS0_10ReadyQueueEE"
    ]
    work = ctypes.CFUNCTYPE(None)(lambda: allocate(None))
    for _ in range(200):
        run_node(work, None, b"\7" * 64, None, None)


source = sys.modules["torch.nn.modules.module"] = types.ModuleType("module")
source.Module = Module
with_gil._ZN3c104cuda28device_count_ensure_non_zeroEv()
driver.use_device()
globals()[sys.argv[2]]()
assert gc.isenabled()
print(ascii(expected))
