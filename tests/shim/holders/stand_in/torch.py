"""As much of PyTorch as the search for holders reads, for the CPythons that the real wheels of
tests/versions aren't built for. A tensor is a block of the simulated driver, and is never freed."""

import atexit  # noqa: F401 - PyTorch imports these two
import contextlib
import ctypes
import gc  # noqa: F401
import sys
import types

__version__ = "2.11.0"
CUDA = 1
cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
assert cuda.cuInit(0) == 0
assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0


class OutOfMemoryError(RuntimeError):
    pass


def constant(value):
    return property(lambda _: value)


class TensorBase:
    _base = grad = grad_fn = constant(None)
    is_leaf = constant(True)
    _cdata = property(lambda self: ctypes.addressof(self.impl))

    def __init__(self, size):
        block = ctypes.c_uint64()
        assert cuda.cuCtxSetCurrent(context) == 0
        if cuda.cuMemAlloc_v2(ctypes.byref(block), ctypes.c_size_t(size)):
            raise OutOfMemoryError
        self.size = size
        self.storage = (ctypes.c_uint64 * 7)(0, 1, block.value, 0, 0, CUDA, size)
        self.impl = (ctypes.c_uint64 * 4)(0, 1, ctypes.addressof(self.storage), 0)

    def numel(self):
        return self.size // 4

    def element_size(self):
        return 4

    def untyped_storage(self):
        address = ctypes.addressof(self.storage)
        return types.SimpleNamespace(_cdata=address, nbytes=lambda: self.size)


def empty(count, device):
    return TensorBase(4 * count)


def DisableTorchFunction():
    return contextlib.nullcontext(True)


autograd = types.SimpleNamespace(Function=object)
sys.modules["torch._C"] = sys.modules["torch.version"] = sys.modules[__name__]
