"""Every array of CuPy, JAX and TensorFlow, against the framework's own figures. tests/gpu runs
these on the real driver too."""

import json

import pytest
from arrays.frameworks import PROGRAMS
from harness import mempool, mempool_json, read_events
from origins import TRACE, first_line, leaks_of, place, read_origins

pytestmark = pytest.mark.timeout(900)  # the first one downloads the wheel
MIB = 1 << 20


def run_case(framework, case, folder, **settings):
    return framework.run(f"{framework.name}_job.py", case.split(), folder, **settings)


def line(framework, comment):
    return place(PROGRAMS / f"{framework.name}_job.py", comment)


def lines_of(origin):
    return [(file, number) for file, _, number in origin.python]


def tally(folder, device=0):
    """How many arrays were made on the device, their bytes at the end and at the peak, and each
    total since the last was made."""
    count, live, peak, latest = 0, 0, 0, []
    for event in read_events(folder / TRACE, "tensor_alloc", "tensor_free"):
        if event["dev"] == device:
            count += event["ev"] == "tensor_alloc"
            live += event["size"] if event["ev"] == "tensor_alloc" else -event["size"]
            peak = max(peak, live)
            latest = [live] if event["ev"] == "tensor_alloc" else [*latest, live]
    return count, live, peak, latest


def counted(framework, folder, **settings):
    """The framework's own figures. Also checks the owners, and the line of one array."""
    figures = json.loads(run_case(framework, "counts", folder, **settings).stdout.splitlines()[-1])
    arrays = read_origins(folder / TRACE, "tensor_alloc")
    assert {array.owner for array in arrays} == {framework.name}
    for array in arrays:
        is_from_compiler = framework.name == "jax" and array.event["tid"] != arrays[0].event["tid"]
        assert array.line[0] == line(framework, "first")[0] or (is_from_compiler and array.native)
    first = next(array for array in arrays if array.event["size"] > 5 * MIB)
    assert line(framework, "first") in lines_of(first)
    assert read_events(folder / TRACE, "notice") == []
    return figures


def test_cupys_arrays_match_its_pool(cupy, tmp_path):
    figures = counted(cupy, tmp_path)
    assert tally(tmp_path)[:2] == (figures["allocs"], figures["bytes"])


@pytest.mark.parametrize("preallocate", ["true", "false"])
def test_jaxs_arrays_match_its_memory_stats(jax, preallocate, tmp_path):
    devices = counted(jax, tmp_path, XLA_PYTHON_CLIENT_PREALLOCATE=preallocate)
    for device, stats in enumerate(devices):
        count, _, peak, latest = tally(tmp_path, device)
        assert count == stats["num_allocs"]
        assert stats["bytes_in_use"] in latest  # another thread may free one after the question
        assert peak == pytest.approx(stats["peak_bytes_in_use"], abs=4 * MIB)  # frees race


def test_tensorflows_arrays_match_its_memory_info(tensorflow, tmp_path):
    figures = counted(tensorflow, tmp_path)
    assert tally(tmp_path)[1:3] == (figures["current"], figures["peak"])
    arrays = read_origins(tmp_path / TRACE, "tensor_alloc")
    assert line(tensorflow, "graph") in {array.line for array in arrays}


def test_a_leak_inside_the_cache_is_found_at_its_line(framework, tmp_path):
    run_case(framework, "leak", tmp_path)
    leaks = leaks_of(tmp_path)
    assert (leaks["verdict"], first_line(leaks)) == ("grows", line(framework, "leak"))


def test_without_the_leak_the_answer_is_an_all_clear(framework, tmp_path):
    run_case(framework, "leak fixed", tmp_path)
    assert leaks_of(tmp_path)["verdict"] == "none"
    assert "Only blocks" not in mempool("stats", tmp_path / TRACE).stdout


def test_a_failure_under_the_frameworks_own_cap_is_recorded(framework, tmp_path):
    settings = {"XLA_PYTHON_CLIENT_MEM_FRACTION": ".1", "status": 1}
    done = run_case(framework, "over_limit", tmp_path, **settings)
    failure = mempool_json("peak", tmp_path / TRACE)["failure"]
    assert failure["cause"] == "framework_limit"
    assert framework.name in failure["explanation"].lower()
    assert "torch" not in (failure["explanation"] + failure["advice"]).lower()
    assert line(framework, "over the limit") in lines_of(read_origins(tmp_path / TRACE, "oom")[-1])
    assert failure["explanation"] in " ".join(done.stderr.replace("mempool:", "").split())


def test_a_refusal_that_cupy_gets_over_is_no_failure(cupy, tmp_path):
    run_case(cupy, "retried", tmp_path)
    assert [event.get("for_tensor") for event in read_events(tmp_path / TRACE, "oom")] == [None]
    assert mempool_json("peak", tmp_path / TRACE)["at"] == "peak"


def test_a_full_device_is_put_down_to_cupys_live_arrays(cupy, tmp_path):
    assert "OutOfMemoryError" in run_case(cupy, "full", tmp_path, status=1).stderr
    assert mempool_json("peak", tmp_path / TRACE)["failure"]["cause"] == "live_data"


def test_cupys_other_pools_have_their_own_device_and_memory(cupy, tmp_path):
    last_device = json.loads(run_case(cupy, "other_pools", tmp_path).stdout)
    arrays = read_events(tmp_path / TRACE, "tensor_alloc")
    assert [(array["size"] // MIB, array["mem"], array["dev"]) for array in arrays] == [
        (3, "managed", 0),
        (4, "device", 0),
        (5, "device", last_device),
    ]
    unpooled = read_events(tmp_path / TRACE, "alloc")[-1]
    assert (unpooled["size"], unpooled.get("framework")) == (6 * MIB, None)


def test_arrays_that_cannot_be_placed_rule_out_an_all_clear(cupy, tmp_path):
    assert "lacks some of CuPy's arrays" in run_case(cupy, "pool_in_pool", tmp_path).stderr
    assert leaks_of(tmp_path)["verdict"] == "unknown"


def test_an_unknown_release_of_cupy_is_left_alone_and_one_line_says_so(cupy, tmp_path):
    done = run_case(cupy, "leak fixed", tmp_path, PRETEND_CUPY_VERSION="99.0", MEMPOOL_LOG="quiet")
    (notice,) = read_events(tmp_path / TRACE, "notice")
    assert done.stderr == f"mempool: {notice['text']}\n"
    assert read_events(tmp_path / TRACE, "tensor_alloc") == []
    assert leaks_of(tmp_path)["verdict"] == "unknown"


def test_a_forked_child_may_free_its_parents_arrays(cupy, tmp_path):
    assert "lacks" not in run_case(cupy, "forked", tmp_path).stderr


def test_with_the_trace_off_the_framework_works_as_without_the_shim(cupy, tmp_path):
    plain = run_case(cupy, "counts", tmp_path, shim=False)
    untraced = run_case(cupy, "counts", tmp_path, MEMPOOL_TRACE="off")
    assert (untraced.stdout, untraced.stderr) == (plain.stdout, plain.stderr)
