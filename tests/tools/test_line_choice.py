"""A line that has most of the memory gives way to the frames that tell its parts apart."""

import os
import sys

import pytest
from harness import mempool, mempool_json, run
from traces import MIB, Trace

PACKAGE = "/env/lib/python3.12/site-packages/transformers/"
WRAPPER = "gpu.py:3 in device_alloc"


def peak_lines(trace, folder, key="lines"):
    return [
        line["number"] for line in mempool_json("peak", trace.save(folder / "a"))["peaks"][0][key]
    ]


@pytest.mark.parametrize("inner", [[], ["gpu.py:9 in checked_malloc"]])
def test_a_thin_wrapper_gives_way_to_its_callers(tmp_path, inner):
    trace = Trace()
    trace.alloc(5 * MIB, *inner, WRAPPER, "job.py:11 in stage", "job.py:30")
    trace.alloc(3 * MIB, *inner, WRAPPER, "job.py:10 in stage", "job.py:30")
    assert peak_lines(trace, tmp_path) == [11, 10]


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        ((MIB, "gpu.py:4 in device_alloc", "job.py:10"), [3, 4]),  # it does more than wrap
        ((20 * MIB, "job.py:2"), [2, 3]),  # it doesn't have most
    ],
)
def test_any_other_function_keeps_its_line(tmp_path, other, expected):
    trace = Trace()
    trace.alloc(5 * MIB, WRAPPER, "job.py:11")
    trace.alloc(3 * MIB, WRAPPER, "job.py:10")
    trace.alloc(*other)
    assert peak_lines(trace, tmp_path) == expected


def trainer():
    trace = Trace()
    trace.tensor(MIB, PACKAGE + "model.py:5 in to", "train.py:21")
    for _ in range(6):
        trace.free(trace.tensor(40 * MIB, PACKAGE + "loss.py:59 in loss", "train.py:23"))
        trace.free(trace.tensor(9 * MIB, PACKAGE + "llama.py:175 in mlp", "train.py:23"))
        trace.step()
    return trace


def test_a_call_that_has_most_is_split_without_a_flag(tmp_path):
    assert peak_lines(trainer(), tmp_path, "parts") == [59, 21]
    assert (
        "train.py:23 in main has 40.00 MiB, shown here by" in mempool("peak", tmp_path / "a").stdout
    )
    assert mempool("spikes", tmp_path / "a").stdout.startswith("transformers/loss.py:59 in loss")
    page = mempool("report", "-o", "-", tmp_path / "a").stdout
    assert "transformers/loss.py:59 in loss makes the largest spike" in page


def test_spikes_shows_stacks(tmp_path):
    path = trainer().save(tmp_path / "a")
    first = mempool_json("spikes", "--stacks", path)["processes"][0]["memory"][0]["lines"][0]
    assert first["stack"] == ["transformers/loss.py:59 in loss", "train.py:23 in main"]
    assert "\n  train.py:23 in main\n" in mempool("spikes", "--stacks", path).stdout


def test_the_terminal_shows_source_text_and_no_frames_of_the_interpreter(tmp_path):
    source = tmp_path / "job.py"
    source.write_text("""\
import ctypes as c
cuda, context = c.CDLL("libcuda.so.1"), c.c_void_p()
cuda.cuInit(0); cuda.cuDevicePrimaryCtxRetain(c.byref(context), 0); cuda.cuCtxSetCurrent(context)
cuda.cuMemAlloc_v2(c.byref(c.c_uint64()), c.c_size_t(1 << 24))  # \x1b[2Jweights
""")
    run([sys.executable, "job.py"], cwd=tmp_path)
    text = mempool("peak", "--stacks", tmp_path).stdout
    assert "  cuda.cuMemAlloc_v2(" in text and "\x1b" not in text
    stack = mempool_json("peak", "--stacks", tmp_path)["peaks"][0]["lines"][0]["stack"]
    assert any("ctypes" in frame for frame in stack)
    assert not any(word in frame for frame in stack for word in ("PyEval", "libpython", "libc.so"))
    assert "cuMemAlloc_v2(" not in mempool("report", "-o", "-", tmp_path).stdout

    os.utime(source, (0, source.stat().st_mtime + 3600))  # edited since the run
    assert "cuMemAlloc_v2(" not in mempool("peak", tmp_path).stdout


def test_the_interpreter_is_never_taken_for_the_users_program(tmp_path):
    trace = Trace()
    paths = ["/env/site-packages/engine/libengine.so", "/env/bin/python3.9"]
    frames = [[trace.define("module", path=path, build_id=""), 0x1000] for path in paths]
    stack = trace.define("stack", python=0, native=trace.define("native", frames=frames))
    trace.alloc(512, stack=stack)
    (line,) = mempool_json("peak", trace.save(tmp_path / "t.jsonl"))["peaks"][0]["lines"]
    assert line["line"] == "libengine.so+0x1000"
