"""Conjugate gradients for Poisson's equation, in Numba, where each operation allocates its result.

For each side of a square grid, prints the side, the final residual and microseconds an iteration.
"""

import sys
import time
import warnings
from typing import Any

import numpy

vars(numpy).setdefault("row_stack", numpy.vstack)  # numba-cuda needs it, and NumPy 2.5 lacks it
from numba import cuda, vectorize  # noqa: E402

ITERATIONS = 100


def five_point_stencil(u: Any, out: Any, side: int) -> None:
    i = cuda.grid(1)
    if i < u.size:
        row, column = i // side, i % side
        across = (u[i - 1] if column else 0.0) + (u[i + 1] if column < side - 1 else 0.0)
        down = (u[i - side] if row else 0.0) + (u[i + side] if row < side - 1 else 0.0)
        out[i] = 4 * u[i] - across - down


def times(x: float, y: float) -> float:
    return x * y


def plus_scaled(x: float, scale: float, y: float) -> float:
    return x + scale * y


stencil = cuda.jit(five_point_stencil)
multiply = vectorize(["f8(f8, f8)"], target="cuda")(times)
add_scaled = vectorize(["f8(f8, f8, f8)"], target="cuda")(plus_scaled)
total = cuda.reduce(lambda x, y: x + y)


def solve(side: int, iterations: int) -> float:
    x = cuda.to_device(numpy.zeros(side * side))
    direction = residual = cuda.to_device(numpy.ones(side * side))
    norm = total(multiply(residual, residual))
    for _ in range(iterations):
        product = cuda.device_array_like(direction)
        stencil.forall(direction.size)(direction, product, side)
        step = norm / total(multiply(direction, product))
        x = add_scaled(x, step, direction)
        residual = add_scaled(residual, -step, product)
        norm, previous = total(multiply(residual, residual)), norm
        direction = add_scaled(residual, norm / previous, direction)
    return float(norm)


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # Numba's hints about small grids
    print("side residual us")
    for side in map(int, sys.argv[1:]):
        solve(side, 2)  # compiles
        start = time.perf_counter()
        norm = solve(side, ITERATIONS)
        print(side, norm.hex(), 1e6 * (time.perf_counter() - start) / ITERATIONS)
