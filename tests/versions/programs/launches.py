"""Over the stub runtime PyTorch launches nothing, so swapping would see no use of any tensor. This
gives each operator one launch on the simulated driver, with its tensors' addresses as parameters.
It also models the time that each would take on a large GPU."""

import ctypes
import functools

import torch
from torch.utils._python_dispatch import TorchDispatchMode

BYTES_PER_NS, FLOPS_PER_NS, LEAST_NS = 3500, 600_000, 3000
BUFFER_POINTER, BUFFER_SIZE = 1, 2  # CU_LAUNCH_PARAM_*
PRODUCTS = ("mm", "addmm", "bmm")
driver = ctypes.CDLL("libcuda.so.1")
launch_kernel = ctypes.CDLL(None).cuLaunchKernel  # the shim's


@functools.cache
def kernel_named(name):
    module, kernel = ctypes.c_void_p(), ctypes.c_void_p()
    assert driver.cuLibraryLoadData(ctypes.byref(module), b"", None, None, 0, None, None, 0) == 0
    assert driver.cuLibraryGetKernel(ctypes.byref(kernel), module, name.encode()) == 0
    return kernel


def on_device(values):
    return [v for v in values if isinstance(v, torch.Tensor) and v.is_cuda and v.numel()]


class Launches(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.durations_ns = []  # pairs of a kernel and its time
        self.context = ctypes.c_void_p()
        torch.cuda.synchronize()
        driver.cuCtxGetCurrent(ctypes.byref(self.context))

    def launch(self, name, tensors, flops=0):
        words = (ctypes.c_uint64 * len(tensors))(*(t.data_ptr() for t in tensors))
        size = ctypes.c_size_t(ctypes.sizeof(words))
        pairs = BUFFER_POINTER, ctypes.addressof(words), BUFFER_SIZE, ctypes.addressof(size)
        driver.cuCtxSetCurrent(self.context)
        extra = (ctypes.c_void_p * 5)(*pairs)
        assert launch_kernel(kernel_named(name), 1, 1, 1, 1, 1, 1, 0, None, None, extra) == 0
        traffic = sum(min(t.nbytes, t.untyped_storage().nbytes()) for t in tensors)
        ns = max(traffic // BYTES_PER_NS, flops // FLOPS_PER_NS, LEAST_NS)
        self.durations_ns.append((kernel_named(name).value, ns))

    def multiply(self, name, tensors):
        """As cuBLAS does, picks the kernel by the shape, and splits some products in two."""
        left, right = tensors[-3:-1]
        choice = hash((*left.shape, *right.shape)) % 7
        self.launch(f"{name}{choice}", tensors, 2 * left.numel() * right.shape[-1])
        if choice == 0:
            self.launch("reduce", tensors[-1:])

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name = func.overloadpacket.__name__
        result = func(*args, **kwargs or {})
        results = result if isinstance(result, tuple | list) else [result]
        if name.startswith(("_foreach", "_fused_adam")):
            lists = [arg for arg in (*args, result) if isinstance(arg, list) and on_device(arg)]
            for tensors in zip(*lists, strict=True):
                self.launch(name, tensors)
        elif func.is_view or "empty" in name or name == "_unsafe_view":
            pass
        elif tensors := on_device([*args, *results]):
            if name in PRODUCTS:
                self.multiply(name, tensors)
            else:
                self.launch(name, tensors)
        return result
