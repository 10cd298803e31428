import numpy
from digest import print_digest

numpy.row_stack = numpy.vstack  # numba-cuda still refers to it, and NumPy 2.5 has removed it
from numba import cuda  # noqa: E402

THREADS = 256


@cuda.jit
def smooth(values, out):
    i = cuda.grid(1)
    if i < out.size:
        out[i] = (values[i] + values[i + 1]) / 2


random = numpy.random.default_rng(0)
for size in [100_000, 130_000, 1_000_000] * 8:  # Numba frees in batches, so it takes many
    staging = cuda.pinned_array(size + 1)
    staging[:] = random.standard_normal(size + 1)
    out = cuda.device_array(size)
    smooth[size // THREADS + 1, THREADS](cuda.to_device(staging), out)
    print_digest(f"{size} values", out.copy_to_host())
