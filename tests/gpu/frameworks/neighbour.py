"""Another program on the same GPU. For each line `take`, it takes all that the device has free;
for any other it gives all back. It answers with the bytes that it then has."""

import ctypes
import sys

PAGE_BYTES = 2 << 20
LARGEST_BYTES = 1 << 36
driver = ctypes.CDLL("libcuda.so.1")


def allocate(size):
    """The address, or None if it doesn't fit."""
    address = ctypes.c_uint64()
    return None if driver.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(size)) else address


def free(address):
    assert driver.cuMemFree_v2(address) == 0


def take_all():
    size = LARGEST_BYTES
    while size >= PAGE_BYTES:
        while address := allocate(size):
            yield address, size
        size //= 2


if __name__ == "__main__":
    context = ctypes.c_void_p()
    assert driver.cuInit(0) == 0
    assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert driver.cuCtxSetCurrent(context) == 0
    blocks = []
    for line in sys.stdin:
        if line == "take\n":
            blocks += take_all()
        else:
            while blocks:
                free(blocks.pop()[0])
        print(sum(size for _, size in blocks), flush=True)
