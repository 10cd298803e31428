"""mempool.h, the Python module, and NVTX ranges as scopes."""

import pytest
from harness import BUILD, SHIM, read_events
from origins import PROGRAMS, PYTHON, TRACE, by_size, run_traced

BLOCK = 4 << 20
MAX_DEPTH = 64
MAX_SCOPES = 1 << 16


def scopes_in(folder):
    return {size: origin.scope for size, origin in by_size(folder / TRACE).items()}


def run_python(source, folder, **settings):
    prelude = "import mempool\nfrom driver import *\n"
    return run_traced([PYTHON, "-c", prelude + source], folder, **settings)


def test_the_header_does_nothing_without_the_shim(tmp_path):
    printed = run_traced([PROGRAMS / "api"], tmp_path, shim=False).stdout
    assert printed.splitlines() == ["0"] + ["0 0 0 0"] * 5


def test_totals_follow_allocations_frees_and_trim(tmp_path):
    assert run_traced([PROGRAMS / "api"], tmp_path, MEMPOOL_POOL="fine").stdout.splitlines() == [
        "1",
        "0 0 0 0",
        f"1 {BLOCK} {BLOCK} {BLOCK}",
        f"1 {BLOCK} 0 {BLOCK}",
        f"1 0 0 {BLOCK}",
        "1 0 0 0",
    ]


def test_scopes_nest_and_survive_misuse_and_nothing_is_written_while_stopped(tmp_path):
    run_traced([PROGRAMS / "api"], tmp_path)
    assert scopes_in(tmp_path) == {
        BLOCK: ["model"],
        1: ["model", "encoder"],
        2: ["model", "encoder"],
        3: ["model", "encoder"] + ["deep"] * (MAX_DEPTH - 2),
        4: ["model"],
        5: [],
        7: [],
    }
    assert len(read_events(tmp_path / TRACE, "step")) == 1


def test_a_cpp_scope_lasts_as_long_as_its_object(tmp_path):
    run_traced([PROGRAMS / "inlined"], tmp_path)
    assert scopes_in(tmp_path) == {8 << 20: ["refine"]}


EVERY_CALL = """
with mempool.scope("a"):
    mempool.step(), mempool.stop(), mempool.start(), mempool.trim()
print(mempool.is_loaded(), sum(mempool.totals()), sum(mempool.totals(0)))
"""


@pytest.mark.parametrize("shim", [False, True])
def test_the_module_leaves_no_trace_in_a_program_without_cuda(shim, tmp_path):
    done = run_python(EVERY_CALL, tmp_path, shim=shim)
    assert (done.stdout, done.stderr) == (f"{shim} 0 0\n", "")
    assert list(tmp_path.iterdir()) == []


LOADED_LATE = """
import ctypes, sys
from driver import allocate_and_free, use_device
use_device()
ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL)
allocate_and_free(1)
import mempool
print(mempool.is_loaded(), ctypes.CDLL(sys.argv[2]).is_loaded())
"""


def test_a_library_that_was_loaded_too_late_says_so(tmp_path):
    command = [PYTHON, "-c", LOADED_LATE, SHIM, PROGRAMS / "library.so"]
    late = run_traced(command, tmp_path, shim=False)
    assert late.stdout == "False 0\n"
    assert late.stderr.count("too late") == 1
    preloaded = run_traced(command, tmp_path)
    assert preloaded.stdout == "True 1\n"
    assert "too late" not in preloaded.stderr


def test_python_scopes_decorate_unwind_and_stay_on_their_thread(tmp_path):
    source = """
import contextlib, threading
use_device()

@mempool.scope("größe")
def fail(size):
    allocate_and_free(size)
    raise KeyError

with mempool.scope("outer"):
    for size in (1, 2):
        with contextlib.suppress(KeyError):
            fail(size)
    thread = threading.Thread(target=lambda: (use_device(), allocate_and_free(3)))
    thread.start(), thread.join()
    allocate_and_free(4)
"""
    run_python(source, tmp_path)
    inner = ["outer", "größe"]
    assert scopes_in(tmp_path) == {1: inner, 2: inner, 3: [], 4: ["outer"]}


def test_a_forked_child_stays_in_its_scope(tmp_path):
    source = """
import os
with mempool.scope("parent"):
    if os.fork():
        os.wait()
    else:
        use_device()
        allocate_and_free(1)
"""
    run_python(source, tmp_path)
    assert scopes_in(tmp_path) == {1: ["parent"]}


def test_endless_new_names_cost_one_warning_and_old_ones_still_work(tmp_path):
    source = f"""
use_device()
with mempool.scope("run"):
    for step in range({MAX_SCOPES} + 10):
        with mempool.scope(f"step {{step}}"):
            pass
    for size, name in enumerate(["step 0", "new"], 1):
        with mempool.scope(name):
            allocate_and_free(size)
"""
    assert run_python(source, tmp_path).stderr.count("different scopes") == 1
    assert scopes_in(tmp_path) == {1: ["run", "step 0"], 2: ["run"]}


@pytest.mark.parametrize(
    ("start", "first_call", "sizes"),
    [("paused", "", [2]), ("paused", "mempool.start()", [1, 2]), ("on", "mempool.stop()", [2])],
)
def test_the_switch_works_before_the_first_cuda_call(start, first_call, sizes, tmp_path):
    source = f"""
{first_call}
use_device(), allocate_and_free(1), mempool.start(), allocate_and_free(2)
"""
    run_python(source, tmp_path, MEMPOOL_START=start)
    assert list(scopes_in(tmp_path)) == sizes


def test_a_paused_trace_follows_the_profiler_calls(tmp_path):
    source = """
use_device()
allocate_and_free(1), cuda.cuProfilerStart()
allocate_and_free(2), cuda.cuProfilerStop()
allocate_and_free(3000)
print(mempool.totals().peak_live_bytes)
"""
    assert run_python(source, tmp_path, MEMPOOL_START="paused").stdout == "3000\n"
    assert list(scopes_in(tmp_path)) == [2]


RANGES = {
    1: ["epoch"],
    2: ["epoch", "wide"],
    3: ["epoch", "described"],
    4: ["epoch", "registered"],
    5: [],
}


def test_nvtx_ranges_are_scopes_only_when_asked(tmp_path):
    run_traced([PROGRAMS / "ranges"], tmp_path)
    assert not any(scopes_in(tmp_path).values())
    run_traced([PROGRAMS / "ranges"], tmp_path, MEMPOOL_NVTX_SCOPES="on")
    assert scopes_in(tmp_path) == RANGES


@pytest.mark.parametrize("is_named_late", [False, True])
def test_a_profiler_sees_the_same_with_ranges_as_scopes(is_named_late, tmp_path):
    spy = BUILD / "tests/shim/trace/nvtx_spy.so"
    command = [PROGRAMS / "ranges", *[spy] * is_named_late]
    settings = {} if is_named_late else {"NVTX_INJECTION64_PATH": spy}
    plain = run_traced(command, tmp_path, **settings).stdout
    assert '"domain":"solver"' in plain and '"domain":"mempool"' in plain
    assert run_traced(command, tmp_path, MEMPOOL_NVTX_SCOPES="on", **settings).stdout == plain
    assert scopes_in(tmp_path) == RANGES
