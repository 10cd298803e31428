"""Runs the memory, IPC and context tests that come with numba.cuda, and prints each outcome."""

import contextlib
import importlib
import sys
import unittest

import numpy

numpy.row_stack = numpy.vstack  # numba-cuda still refers to it, and NumPy 2.5 has removed it

# Not test_managed_alloc, which takes half of the device as managed memory.
MODULES = [
    "cudadrv.test_cuda_auto_context",
    "cudadrv.test_cuda_memory",
    "cudadrv.test_deallocations",
    "cudadrv.test_host_alloc",
    "cudadrv.test_pinned",
    "cudapy.test_ipc",
    "cudadrv.test_context_stack",
    "cudadrv.test_reset_device",
]
SPAWN_SECONDS = 60  # test_ipc allows 4, too few on a busy machine


def run_module(name):
    module = importlib.import_module(f"numba.cuda.tests.{name}")
    module.FUTURE_TIMEOUT = SPAWN_SECONDS
    suite = unittest.defaultTestLoader.loadTestsFromModule(module)
    outcomes = {test.id(): "passed" for group in suite for test in group}
    with contextlib.redirect_stdout(sys.stderr):
        result = unittest.TextTestRunner().run(suite)
    for outcome, tests in (
        ("skipped", result.skipped),
        ("failed", result.failures + result.errors),
    ):
        for test, _ in tests:
            outcomes[getattr(test, "test_case", test).id()] = outcome  # a subtest fails its test
    for test, outcome in outcomes.items():
        print(outcome, ".".join(test.split(".")[-2:]))


if __name__ == "__main__":
    for name in MODULES:
        run_module(name)
