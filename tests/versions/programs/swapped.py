"""What test_swapping.py runs."""

import ctypes

import torch


def one_tensor():
    tensor = torch.empty(3 << 20, dtype=torch.uint8, device="cuda")
    print(len(torch.cuda.memory_snapshot()), "segments")
    return tensor


def one_tensor_after_another_library():
    runtime = ctypes.CDLL("libnvidia-ml.so.1")  # every stub is one library
    assert runtime.cudaMalloc(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(5 << 20)) == 0
    one_tensor()
