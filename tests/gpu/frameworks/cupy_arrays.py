import cupy
import numpy
from digest import print_digest

random = numpy.random.default_rng(0)


def compute():
    for rows in (256, 300, 256, 300):
        x = cupy.asarray(random.standard_normal((rows, 512), dtype=numpy.float32))
        results = x @ x.T, cupy.fft.rfft(x), cupy.sort(x.ravel())
        print_digest(f"{rows} rows", *(result.get() for result in results))


compute()
cupy.get_default_memory_pool().free_all_blocks()

# Without its own pools, each array is a cudaMalloc.
cupy.cuda.set_allocator(None)
cupy.cuda.set_pinned_memory_allocator(None)
compute()
