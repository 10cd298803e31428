"""Tests that need a real GPU. With pytest-xdist they share it, unless marked `exclusive`."""

import contextlib
import fcntl
import functools
import resource
import subprocess
from pathlib import Path

import pytest
from harness import BUILD, ROOT

HERE = Path(__file__).parent


@functools.cache
def has_gpu():
    return subprocess.call([ROOT / "scripts/has-gpu"]) == 0


@pytest.fixture
def record_check(record_property):
    """Tells `make bench` whether the assertions of a `with` block held."""

    @contextlib.contextmanager
    def record(name):
        held = 0
        try:
            yield
            held = 1
        finally:
            record_property(name, held)

    return record


def pytest_configure(config):
    config.addinivalue_line("markers", "exclusive: no other test uses the GPU meanwhile")
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a hung program is aborted for its stacks


def pytest_collection_modifyitems(items):
    # Last, so that the others don't keep stopping for them.
    items.sort(key=lambda item: item.get_closest_marker("exclusive") is not None)
    for item in items:
        if HERE in item.path.parents and not has_gpu():
            item.add_marker(pytest.mark.skip("needs an NVIDIA GPU, and nvidia-smi shows none"))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_protocol(item):
    """Takes the GPU before the test's time limit starts."""
    if HERE not in item.path.parents or not has_gpu():
        return (yield)
    with open(BUILD / "gpu.lock", "w") as gpu:
        fcntl.flock(gpu, fcntl.LOCK_EX if item.get_closest_marker("exclusive") else fcntl.LOCK_SH)
        return (yield)
