"""The hooks on the BFC allocator, with a stand-in. tests/arrays has the real libraries."""

import platform
import shutil
import sys

import pytest
from harness import mempool, read_events
from origins import PROGRAMS, PYTHON, TRACE, leaks_of, read_origins, run_traced

pytestmark = pytest.mark.skipif(
    sys.executable != PYTHON or platform.machine() != "x86_64",
    reason="the hooks are on only for x86-64",
)

START = """
import ctypes as c, sys
bfc = c.CDLL(sys.argv[1])
bfc.allocate.restype = c.c_void_p
allocate = lambda size, direct=False: c.c_void_p(bfc.allocate(c.c_size_t(size), direct))
from driver import use_device
use_device()
first = allocate(1)
"""


def run_with(script, folder, name="xla_cuda_plugin.so", library="bfc.so", **settings):
    shutil.copy(PROGRAMS / library, folder / name)
    command = [PYTHON, "-c", START + script, folder / name]
    return run_traced(command, folder, MEMPOOL_LOG="quiet", **settings).stderr


@pytest.mark.parametrize(
    ("name", "owner"),
    [("xla_cuda_plugin.so", "jax"), ("libtensorflow_framework.so.2", "tensorflow")],
)
def test_threads_arrays_are_all_traced_in_a_true_order(name, owner, tmp_path):
    assert run_with("bfc.churn(4, 500)", tmp_path, name) == ""
    live = set()
    events = read_events(tmp_path / TRACE, "tensor_alloc", "tensor_free")
    for event in events:
        assert (event["addr"] in live) == (event["ev"] == "tensor_free")
        live ^= {event["addr"]}
    assert (len(events), events[0]["owner"]) == (4001, owner)
    assert "Only blocks" not in mempool("stats", tmp_path / TRACE).stdout


def test_a_small_array_gets_native_frames_only_if_it_has_no_python_frame(tmp_path):
    run_with("bfc.set_array_bytes(256); allocate(1); bfc.churn(1, 1)", tmp_path)
    _, from_python, from_thread = read_origins(tmp_path / TRACE, "tensor_alloc")
    assert from_python.python and not from_python.native
    assert from_thread.native and not from_thread.python


def test_a_summary_keeps_the_segment_apart_from_its_arrays(tmp_path):
    run_with("bfc.churn(1, 20000)", tmp_path, MEMPOOL_TRACE_LIMIT="64K")
    assert read_events(tmp_path / TRACE, "gap")
    peak = mempool("peak", tmp_path / TRACE).stdout
    assert "2.00 MiB in use" in peak and "JAX's cache" in peak


def test_a_failure_is_recorded_and_an_empty_array_is_none(tmp_path):
    run_with("allocate(0), allocate(2 << 20)", tmp_path)
    (failure,) = read_events(tmp_path / TRACE, "oom")
    assert (failure["size"], failure["for_tensor"], failure["owner"]) == (2 << 20, True, "jax")


@pytest.mark.parametrize(
    "script",
    ["bfc.deallocate(allocate(1, True), False)", "bfc.deallocate(first, True); allocate(1)"],
)
def test_a_call_that_bypasses_the_hooks_rules_out_an_all_clear(script, tmp_path):
    assert "lacks some of JAX's arrays" in run_with(f"{script}; bfc.churn(1, 100)", tmp_path)
    assert "it made arrays that its trace lacks" in mempool("leaks", tmp_path / TRACE).stdout


def test_an_unknown_allocator_is_left_alone_and_one_line_says_so(tmp_path):
    (line,) = run_with("bfc.churn(1, 100)", tmp_path, library="renamed_bfc.so").splitlines()
    assert "not the arrays" in line
    assert [line] == [f"mempool: {n['text']}" for n in read_events(tmp_path / TRACE, "notice")]
    assert read_events(tmp_path / TRACE, "tensor_alloc", "tensor_free") == []
    assert leaks_of(tmp_path)["verdict"] == "unknown"
