"""The tests of tests/arrays, with the installed CuPy and JAX on the real driver."""

import sys

import pytest
from arrays.frameworks import PROGRAMS
from arrays.test_arrays import *  # noqa: F403
from on_gpu import run_on_gpu
from origins import TRACE

del test_tensorflows_arrays_match_its_memory_info  # noqa: F821
del test_an_unknown_release_of_cupy_is_left_alone_and_one_line_says_so  # noqa: F821
# These fill the device, which the other tests share.
del test_a_refusal_that_cupy_gets_over_is_no_failure  # noqa: F821
del test_a_full_device_is_put_down_to_cupys_live_arrays  # noqa: F821


class Installed:
    def __init__(self, name):
        self.name = name

    def run(self, program, arguments, folder, **settings):
        usual = {"MEMPOOL_TRACE": TRACE, "XLA_PYTHON_CLIENT_MEM_FRACTION": ".1"}
        command = [sys.executable, PROGRAMS / program, *arguments]
        return run_on_gpu(command, folder, **usual | settings)


@pytest.fixture(params=["cupy", "jax"])
def framework(request):
    return Installed(request.param)


@pytest.fixture
def cupy():
    return Installed("cupy")


@pytest.fixture
def jax():
    return Installed("jax")
