import jax
import numpy
from digest import print_digest


@jax.jit
def compute(x):
    # Small whole numbers multiply exactly, whichever algorithm the autotuner picks today.
    product = x @ x.T
    return product, jax.numpy.tanh(product / 512)


assert jax.default_backend() == "gpu"
for seed in range(3):
    x = jax.random.randint(jax.random.key(seed), (2048, 512), -4, 5).astype("float32")
    print_digest(f"seed {seed}", *map(numpy.asarray, compute(x)))
