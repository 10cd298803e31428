"""Each function is a case. What one returns is printed as JSON."""

import ctypes
import json
import sys

import numpy as np
import tensorflow as tf

MIB = 1 << 20


def array(size):
    with tf.device("CPU:0"):
        on_host = tf.constant(np.zeros(size // 4, "float32"))
    with tf.device("GPU:0"):
        return tf.identity(on_host)


@tf.function
def step(inputs):
    return (inputs + inputs) * inputs + inputs


def counts():
    """Keeps its arrays to the end, so that the trace ends in the state that is printed."""
    first = array(5 * MIB + 4)  # first
    kept = [array(4 + 79192 * n) for n in range(40)][::3]
    kept.append(step(array(3 * MIB)))  # graph
    tf.test.experimental.sync_devices()
    return tf.config.experimental.get_memory_info("GPU:0"), [first, kept]


def leak():
    inputs, history = array(8 * MIB), []
    for _ in range(40):
        history.append((inputs + inputs) * inputs + inputs)  # leak
        if sys.argv[2:] == ["fixed"]:
            history.clear()


def over_limit():
    limit = tf.config.LogicalDeviceConfiguration(memory_limit=64)
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("GPU")[0], [limit])
    kept = array(24 * MIB)
    return kept, array(48 * MIB)  # over the limit


if result := globals()[sys.argv[1]]():
    print(json.dumps(result[0]), flush=True)
    ctypes.CDLL(None)._exit(0)  # through the shim, which ends the trace
