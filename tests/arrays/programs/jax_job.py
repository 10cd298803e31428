"""Each function is a case. What one returns is printed as JSON."""

import ctypes
import json
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np

MIB = 1 << 20


def array(size, device=None):
    return jax.device_put(np.zeros(size, "uint8"), device).block_until_ready()


@jax.jit
def step(weights, inputs):
    activations = jnp.maximum(inputs * weights, 0)
    return weights - activations.mean(0), activations


def settled_stats():
    """JAX frees some arrays on threads of its own, a little later."""
    before = None
    while (stats := [device.memory_stats() for device in jax.devices()]) != before:
        before = stats
        time.sleep(0.5)
    return stats


def counts():
    """Keeps its arrays to the end, so that the trace ends in the state that is printed."""
    first = array(5 * MIB + 1)  # first
    kept = [array(1 + 79190 * n, jax.devices()[-1]) for n in range(40)][::3]
    weights, inputs = array(1024).astype("float32"), jnp.ones((512, 1024))
    kept += [jax.block_until_ready(step(weights, inputs)) for _ in range(5)]
    return settled_stats(), [first, kept, weights, inputs]


def leak():
    weights, inputs, history = jnp.ones(2048), jnp.ones((4096, 2048)), []
    for _ in range(40):
        weights, activations = step(weights, inputs)  # leak
        history.append(activations.block_until_ready())
        if sys.argv[2:] == ["fixed"]:
            history.clear()


def over_limit():
    """Under a small XLA_PYTHON_CLIENT_MEM_FRACTION."""
    size = jax.devices()[0].memory_stats()["bytes_limit"] // 5 * 3
    kept = jnp.zeros(size, "uint8")
    return kept, jnp.zeros(size, "uint8").block_until_ready()  # over the limit


if result := globals()[sys.argv[1]]():
    print(json.dumps(result[0]), flush=True)
    ctypes.CDLL(None)._exit(0)  # through the shim, which ends the trace
