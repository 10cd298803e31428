"""The report of a real process that runs out of memory, over the simulated driver."""

import shutil
import subprocess
import sys

import pytest
from harness import environment, mempool, mempool_json, run
from origins import PROGRAMS

PRELUDE = """\
import ctypes as c, sys
cuda, context, MIB = c.CDLL("libcuda.so.1"), c.c_void_p(), 2**20
cuda.cuInit(0); cuda.cuDevicePrimaryCtxRetain(c.byref(context), 0); cuda.cuCtxSetCurrent(context)
block, size = c.c_uint64(), c.c_size_t
alloc = __import__("functools").partial(cuda.cuMemAlloc_v2, c.byref(block))
"""
FIRST_LINE = PRELUDE.count("\n") + 1


def run_script(folder, script, status=2, **settings):
    (folder / "job.py").write_text(PRELUDE + script)
    done = run(
        [sys.executable, "job.py"], cwd=folder, status=status, SIMGPU_MEMORY="1G", **settings
    )
    return done.stderr


@pytest.mark.parametrize("trace_limit", ["none", "0"])
def test_a_dying_process_reports_what_was_live_at_the_failure(tmp_path, trace_limit):
    script = "".join(f"alloc(size({mib} * MIB))\n" for mib in (600, 2, 4, 6, 8, 10, 300))
    script += (
        "status = alloc(size(200 * MIB))\ncuda.cuDevicePrimaryCtxReset_v2(0)\nsys.exit(status)"
    )
    report = run_script(tmp_path, script, MEMPOOL_TRACE_LIMIT=trace_limit)
    assert "a request for 200.00 MiB didn't fit on device 0, with 94.00 MiB of 1.00 GiB" in report
    assert f"before the end, at job.py:{FIRST_LINE + 7} " in report
    lines = report.split("lines that hold most:\n")[1].split("mempool: cause: live data")[0]
    assert [line.split()[1] for line in lines.splitlines()] == [
        "600.00",
        "300.00",
        "10.00",
        "8.00",
        "6.00",
    ]
    assert f"job.py:{FIRST_LINE} " in lines.splitlines()[0]
    assert report.count("mempool: try: ") == 1

    failure = mempool_json("peak", cwd=tmp_path)["failure"]
    assert (failure["cause"], failure["lines"][0]["number"]) == ("live_data", FIRST_LINE)


LEAK = """\
while not alloc(size({mib} * MIB)):
    alloc(size(MIB)); cuda.cuMemFree_v2(block)
    __import__("time").sleep({pause})
sys.exit(2)"""


def test_the_report_at_exit_tells_growth(tmp_path):
    report = run_script(tmp_path, LEAK.format(mib=60, pause=0))
    assert "cause: growth: " in report
    assert f"job.py:{FIRST_LINE} " in report.split("lines that have grown:\n")[1]


def test_a_wrapper_that_has_grown_is_named_with_its_caller(tmp_path):
    leak = LEAK.format(mib=60, pause=0).replace("not alloc(", "not wrapper(")
    report = run_script(tmp_path, "def wrapper(n): return alloc(n)\n" + leak)
    assert f" in wrapper, called at job.py:{FIRST_LINE + 1} in" in report


def test_growth_shows_in_summaries_too(tmp_path):
    run_script(tmp_path, LEAK.format(mib=150, pause=0.3), MEMPOOL_TRACE_LIMIT="0")
    failure = mempool_json("peak", cwd=tmp_path)["failure"]
    assert (failure["cause"], failure["blamed_lines"][0]["number"]) == ("growth", FIRST_LINE)


def test_a_server_that_fails_long_after_a_request_did_gets_one_line(tmp_path):
    script = """\
alloc(size(2048 * MIB))
for _ in range(40): alloc(size(MIB)); cuda.cuMemFree_v2(block)
sys.exit(2)"""
    report = run_script(tmp_path, script)
    assert "out of memory" not in report and "and the program went on" in report


def test_a_failure_that_the_program_survives_is_only_counted(tmp_path):
    assert "out of memory" not in run_script(tmp_path, "alloc(size(2048 * MIB))", status=0)
    assert mempool_json("stats", cwd=tmp_path)["failures"] == 1
    assert mempool_json("peak", cwd=tmp_path)["at"] == "peak"
    assert "Out of memory" in mempool("peak", "--at", "failure", cwd=tmp_path).stdout


@pytest.mark.parametrize(("sizes", "is_reported"), [((2000, 900), False), ((2000, 1800), True)])
def test_a_cache_that_settled_for_less_gets_no_report(tmp_path, sizes, is_reported):
    shutil.copy(PROGRAMS / "library.so", tmp_path / "xla_cuda_plugin.so")
    script = f"""\
jax = c.CDLL("./xla_cuda_plugin.so")
for mib in {sizes}: jax.try_to_get(size(mib * MIB))
sys.exit(2)"""
    assert ("out of memory" in run_script(tmp_path, script)) == is_reported


def test_a_size_that_was_negative_is_called_so(tmp_path):
    report = run_script(tmp_path, "sys.exit(alloc(size(-4096)))")
    assert "a request for 16.00 EiB" in report and "negative" in report


def test_mempool_limit(tmp_path):
    script = "alloc(size(200 * MIB))\nsys.exit(alloc(size(100 * MIB)))"
    report = run_script(tmp_path, script, MEMPOOL_LIMIT="256M")
    assert "cause: MEMPOOL_LIMIT: it caps this process at 256.00 MiB" in report
    assert "also: live data: 200.00 MiB" in report
    report = run_script(tmp_path, script, MEMPOOL_LIMIT="256M", SIMGPU_CONTEXT_BYTES="300M")
    assert "had 200.00 MiB under its limit, and 300.00 MiB of the driver's own" in report


def test_mempools_own_rounding(tmp_path):
    script = "while True:\n    if alloc(size(9 * MIB)): sys.exit(2)"
    assert "cause: mempool's rounding" in run_script(tmp_path, script, MEMPOOL_POOL="round")


def test_frees_waiting_on_another_stream(tmp_path):
    script = """\
stream = c.c_void_p(); cuda.cuStreamCreate(c.byref(stream), 1)
cuda.cuMemAllocAsync(c.byref(block), size(800 * MIB), stream)
cuda.cuMemsetD8Async(block, 0, size(1), stream)
cuda.cuMemFreeAsync(block, stream)
__import__("os")._exit(cuda.cuMemAllocAsync(c.byref(block), size(800 * MIB), None))"""
    assert "cause: frees waiting on another stream" in run_script(
        tmp_path, script, SIMGPU_DELAY="5s"
    )


def test_another_process(tmp_path):
    device = {"SIMGPU_SHARED": tmp_path / "device", "SIMGPU_MEMORY": "1G"}
    holding = PRELUDE + "print(alloc(size(900 * MIB)), flush=True); sys.stdin.read()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-c", holding], env=environment(shim=False, **device), **pipes
    ) as neighbour:
        assert neighbour.stdout.readline() == b"0\n"
        report = run_script(
            tmp_path, "sys.exit(alloc(size(200 * MIB)))", SIMGPU_SHARED=device["SIMGPU_SHARED"]
        )
    assert "cause: another process: 900.00 MiB" in report
