"""Makes one large array with CuPy or JAX."""

import sys

if sys.argv[1] == "cupy":
    import cupy

    array = cupy.ones(100 << 20, dtype="uint8")  # cupy
else:
    import jax.numpy

    array = jax.numpy.ones(100 << 20, dtype="uint8").block_until_ready()  # jax
