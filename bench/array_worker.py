"""Makes and frees arrays in CuPy or JAX, for array_cost.py. Answers each line of JSON with one."""

import json
import sys
import time
from collections.abc import Callable
from functools import cache

from turns import typical

ARRAYS = 100  # in a call, so that JAX's dispatch doesn't drown their cost


@cache
def maker_of(framework: str) -> Callable[[], object]:
    """A function that makes ARRAYS arrays, which its caller drops."""
    if framework == "cupy":
        import cupy

        return lambda: [cupy.empty(256, "uint8") for _ in range(ARRAYS)]
    import jax

    seed = jax.numpy.zeros(64)
    make = jax.jit(lambda x: [x + i for i in range(ARRAYS)])
    return lambda: jax.block_until_ready(make(seed))


def array_us(framework: str, calls: int) -> float:
    make, us = maker_of(framework), []
    make()
    for _ in range(calls):
        start = time.perf_counter_ns()
        make()
        us.append((time.perf_counter_ns() - start) / 1000 / ARRAYS)
    return typical(us)


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(array_us(*json.loads(line))), flush=True)
