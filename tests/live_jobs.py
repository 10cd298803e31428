"""Jobs that run until they are killed, for the tests of `mempool top` and `mempool metrics`."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from harness import environment, mempool_json

MIB = 1 << 20
PATIENT = ["--timeout", "60s"]

PRELUDE = """\
import ctypes, os, sys, time
cuda, MIB = ctypes.CDLL("libcuda.so.1"), 1 << 20
def out(call, *arguments):
    made = ctypes.c_void_p()
    assert call(ctypes.byref(made), *arguments) == 0
    return made
def alloc(size): return out(cuda.cuMemAlloc_v2, ctypes.c_size_t(size))
def pin(size): return out(cuda.cuMemHostAlloc, ctypes.c_size_t(size), 0)
def use(device): assert cuda.cuCtxSetCurrent(out(cuda.cuDevicePrimaryCtxRetain, device)) == 0
free = cuda.cuMemFree_v2
assert cuda.cuInit(0) == 0
use(0)
"""
STEADY = "weights = alloc(64 * MIB)\nstate = [alloc(8 * MIB), alloc(8 * MIB)]\n"
# In a step, the job has a temporary that is far larger than what it leaks.
STEP = "temporary = alloc(32 * MIB); time.sleep(0.02); free(temporary)\n"


def until(condition, seconds=90):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return value


class Job:
    """Runs `setup`, then `step` for ever; without one, each line of its input. The prelude passes
    for the standard library, so that the lines of the script are the user's."""

    def __init__(self, folder, setup, step, name, arguments, prefix, settings):
        packages = folder / "lib/python3.0"
        if not packages.exists():
            packages.mkdir(parents=True)
            (packages / "gpu.py").write_text(PRELUDE)
        loop = "for line in sys.stdin:\n    exec(line); print(flush=True)"
        if step:
            loop = "while True:\n" + "".join(f"    {line}\n" for line in step.splitlines())
        (folder / name).write_text(f"from gpu import *\n{setup}print(flush=True)\n{loop}")
        self.process = subprocess.Popen(
            [*prefix, sys.executable, "-S", name, *arguments],
            cwd=folder,
            env=environment(PYTHONPATH=packages, **settings),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self.pid = self.process.pid

    def wait_until_ready(self):
        assert self.process.stdout.readline()

    def do(self, line):
        self.process.stdin.write(line.encode() + b"\n")
        self.process.stdin.flush()
        self.wait_until_ready()

    def stop(self):
        os.kill(self.pid, signal.SIGSTOP)
        os.waitpid(self.pid, os.WUNTRACED)

    def figures(self):
        (row,) = mempool_json("top", self.pid, *PATIENT)["processes"]
        return row


@pytest.fixture(name="start")
def start_fixture(tmp_path):
    jobs = []

    def start(setup=STEADY, step="", name=None, arguments=(), prefix=(), wait=True, **settings):
        name = name or f"job{len(jobs)}.py"
        settings = {"MEMPOOL_TRACE": "/dev/null", "MEMPOOL_LOG": "quiet"} | settings
        jobs.append(Job(tmp_path, setup, step, name, arguments, prefix, settings))
        if wait:
            jobs[-1].wait_until_ready()
        if prefix:
            parent = jobs[-1].pid
            jobs[-1].pid = int(Path(f"/proc/{parent}/task/{parent}/children").read_text())
        return jobs[-1]

    yield start
    for job in jobs:
        job.process.kill()
        job.process.communicate()
