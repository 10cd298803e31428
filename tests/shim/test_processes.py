"""Rules 9 to 11: the shim as a guest in someone else's process."""

import re
import shutil
import sys
from ctypes.util import find_library

import pytest
from conformance import check_trace
from harness import BUILD, SANITIZED, SHIM, SIM, UNDER_TSAN, read_events, run

PROGRAMS = BUILD / "tests/shim/processes"
RIVAL = PROGRAMS / "rival.so"
FIRST_SIZE, SECOND_SIZE, LOAD_SIZE = 1001, 1002, 1003
OTHER_EXPORTS = (
    "TFE_Execute",
    *("dlsym", "exit", "_exit", "_Exit", "quick_exit", "abort", "__assert_fail", "dlclose"),
    *("mempool_host_alloc", "mempool_host_free", "mempool_host_min_bytes", "mempool_host_wants"),
    *("mempool_api_v1", "mempool_pause_api_v1", "mempool_loaded_late", "InitializeInjectionNvtx2"),
    *("mempool_name_cell_v1", "mempool_locate_trace_v1"),
    "_ZN5torch8autograd6Engine7executeERKSt6vectorINS0_4EdgeESaIS3_EERKS2_"
    "IN2at6TensorESaIS9_EEbbbS7_",
    "_ZN2at6detail10empty_cudaEN3c108ArrayRefIlEENS1_10ScalarTypeESt8optionalINS1_6DeviceEES5_INS1_"
    "12MemoryFormatEE",
    "_ZN5torch8autograd6Engine7executeERKSt6vectorINS0_4EdgeESaIS3_EERKS2_"
    "IN2at6TensorESaIS9_EEbbbS7_b",
    "_ZN2at6detail10empty_cudaEN3c108ArrayRefIlEENS1_10ScalarTypeENS1_8optionalINS1_6DeviceEEENS5_"
    "INS1_12MemoryFormatEEE",
    "_ZN2at6detail20computeStorageNbytesEN3c108ArrayRefIlEES3_mm",
    "_ZN2at6detail30computeStorageNbytesContiguousEN3c108ArrayRefIlEEmm",
    "_ZN2at6detail18empty_strided_cudaEN3c108ArrayRefIlEES3_NS1_10ScalarTypeESt8optionalINS1_"
    "6DeviceEE",
    "_ZN2at6detail18empty_strided_cudaEN3c108ArrayRefIlEES3_NS1_10ScalarTypeENS1_8optionalINS1_"
    "6DeviceEEE",
    "_ZN5torch8autograd6Engine17evaluate_functionERSt10shared_ptrINS0_9GraphTaskEEPNS0_4NodeERNS0_"
    "11InputBufferERKS2_INS0_10ReadyQueueEE",
    *("_ZN5torch3jit6tracer15getTracingStateEv", "_ZN3c108GradMode11set_enabledEb"),
    "_ZN2at15sequence_number17get_and_incrementEv",
    "_ZN3c104cuda28device_count_ensure_non_zeroEv",
    "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE",
    "_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE",
)

needs_plain_build = pytest.mark.skipif(SANITIZED, reason="a sanitizer owns the loader and malloc")
needs_unchecked_handlers = pytest.mark.skipif(SANITIZED, reason="sanitizers forbid what these do")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def play(scenario, **settings):
    return run([PROGRAMS / "scenarios", scenario], **settings)


def sizes(path, kind="alloc"):
    return [event["size"] for event in read_events(path, kind)]


def sizes_by_trace(folder):
    return sorted(filter(None, map(sizes, folder.rglob("*.jsonl*"))))


def assert_load_is_traced(folder, output):
    (trace,) = [path for path in folder.rglob("*.jsonl") if sizes(path)]
    assert sizes(trace).count(LOAD_SIZE) == int(output)
    assert [event["ev"] for event in read_events(trace, "start", "end")] == ["start", "end"]
    assert read_events(trace)[-1]["ev"] == "end"
    check_trace(trace)


def asked_sizes(output):
    asked = [int(line.split()[1]) for line in output.splitlines()]
    assert len(asked) == 8
    return asked


def test_a_linked_program_is_traced(tmp_path):
    play("work")
    assert sizes(tmp_path) == sizes(tmp_path, "free") == [FIRST_SIZE]


@pytest.mark.parametrize("driver", [SIM, SIM / "12.0"], ids=["13.0", "12.0"])
def test_every_way_to_reach_the_driver_is_traced(driver, tmp_path):
    done = run([PROGRAMS / "loader"], LD_LIBRARY_PATH=driver)
    assert sizes(tmp_path) == sizes(tmp_path, "free") == asked_sizes(done.stdout)


def test_without_a_driver_a_program_learns_just_that(tmp_path):
    if find_library("cuda"):
        pytest.skip("this machine has a driver")
    done = run([PROGRAMS / "loader"], sim=False)
    assert (done.stdout, done.stderr, list(tmp_path.iterdir())) == ("no driver\n", "", [])


def test_a_process_that_never_uses_cuda_gets_no_thread_file_or_output(tmp_path):
    done = play("no_cuda", MEMPOOL_POOL="rund", MEMPOOL_TYPO="1")
    assert (done.stdout, done.stderr) == (play("no_cuda", shim=False).stdout, "")
    assert not list(tmp_path.iterdir())


def test_our_threads_work_while_the_program_holds_the_loaders_lock():
    load = f"import ctypes; ctypes.CDLL('{PROGRAMS / 'constructor.so'}')"
    run([sys.executable, "-c", load], MEMPOOL_TRACE="trace.jsonl")


def test_dlsym_still_knows_its_caller():
    run([PROGRAMS / "loader", PROGRAMS / "plugin.so"])


@needs_plain_build
@pytest.mark.parametrize(
    ("preloads", "settings"),
    [
        (f"{RIVAL} {SHIM}", {}),
        (f"{SHIM} {RIVAL}", {}),
        (f"{SHIM} {RIVAL}", {"RIVAL_LOOKS_FROM_THE_START": 1}),
    ],
    ids=["before", "after", "after-and-leading-back-to-ours"],
)
def test_another_preload_that_wraps_dlsym_works_beside_ours(preloads, settings, tmp_path):
    done = run([PROGRAMS / "loader"], LD_PRELOAD=preloads, **settings)
    assert sizes(tmp_path) == asked_sizes(done.stdout)
    assert "rival saw" in done.stderr


@needs_plain_build
@pytest.mark.parametrize("allocator_first", [True, False])
@pytest.mark.parametrize("allocator", ["libjemalloc.so.2", "libtcmalloc_minimal.so.4"])
def test_another_malloc_works_beside_the_shim(allocator, allocator_first, tmp_path):
    preloads = [allocator, str(SHIM)][:: 1 if allocator_first else -1]
    done = play("fork_under_load", LD_PRELOAD=" ".join(preloads))
    assert "cannot be preloaded" not in done.stderr
    assert_load_is_traced(tmp_path, done.stdout)


EVERYDAY_PROGRAMS = {
    "bash": "for i in 1 2 3; do echo $(echo $i | tr 1-3 a-c); done; (exit 3); echo $?",
    "git": "git init -q . && echo text > file && git add file && git write-tree",
    "gcc": "echo 'int main(void) { return 7; }' | gcc -x c - && ./a.out; echo $?",
    "python": f"{sys.executable} -c 'import ctypes, subprocess, threading;"
    ' print(ctypes.CDLL(None).abs(-4), subprocess.check_output(["echo", "child"]))\'',
    "java": "java -Xshare:auto -version",
}


@needs_plain_build
@pytest.mark.parametrize("program", EVERYDAY_PROGRAMS)
def test_everyday_programs_run_unchanged(program, tmp_path):
    if program in ("git", "java") and not shutil.which(program):
        pytest.skip(f"no {program} here")
    command = ["bash", "-c", EVERYDAY_PROGRAMS[program]]
    plain, preloaded = run(command, shim=False), run(command)
    assert (preloaded.stdout, preloaded.stderr) == (plain.stdout, plain.stderr)
    assert not (tmp_path / "mempool-traces").exists()


def test_signals_never_land_on_our_threads_and_handlers_are_left_alone():
    assert play("signals").stdout == play("signals", shim=False).stdout


@pytest.mark.parametrize("trace", ["new/folder/trace.jsonl", "/dev/full", "/dev/null/no", "off"])
def test_errno_is_left_alone(trace):
    play("keep_errno", MEMPOOL_TRACE=trace)


@pytest.mark.parametrize("scenario", ["fork_under_load", "vfork_under_load"])
@pytest.mark.parametrize("devices", [1, 3])
def test_children_made_under_load_leave_the_parent_unharmed(scenario, devices, tmp_path):
    if UNDER_TSAN and scenario == "fork_under_load":
        pytest.skip("TSan can't follow a thread that starts in the child of a threaded process")
    assert_load_is_traced(tmp_path, play(scenario, SIMGPU_DEVICES=devices).stdout)


@needs_unchecked_handlers
@pytest.mark.parametrize(
    "scenario",
    ["exit_in_a_handler", "reset_in_a_handler", "exit_and_join_a_thread_that_ends_the_context"],
)
@pytest.mark.parametrize("shim", [False, True])
def test_a_signal_handler_may_end_the_context_that_its_thread_waits_for(scenario, shim):
    run([PROGRAMS / "handlers", scenario], shim=shim, timeout=20)


@needs_unchecked_handlers
@pytest.mark.parametrize(
    ("scenario", "times"),
    [
        ("crash_and_join_threads_that_allocate", 2),
        ("exit_anywhere_and_join_threads_that_allocate", 30),
    ],
)
def test_an_exit_from_within_the_shim_leaves_no_thread_waiting(scenario, times, tmp_path):
    for index in range(times):
        run([PROGRAMS / "handlers", scenario], timeout=20, SIMGPU_DEVICES=(1, 3)[index % 2])
    ends = [len(read_events(trace, "end")) for trace in tmp_path.rglob("*.jsonl")]
    assert ends == [1] * times


@needs_unchecked_handlers
@pytest.mark.parametrize("pool", ["auto", "arena", "fine"])
def test_a_signal_handler_may_free_a_block(pool):
    run([PROGRAMS / "handlers", "free_in_a_handler"], MEMPOOL_POOL=pool, SIMGPU_MEMORY="1G")


def test_the_shim_adds_no_cancellation_point():
    play("cancel_a_thread", MEMPOOL_TYPO="1")  # the warning is a write


def test_exit_while_threads_allocate_ends_the_trace(tmp_path):
    play("exit_under_load")
    (trace,) = tmp_path.rglob("*.jsonl")
    assert trace.read_text().count('{"ev":"end"') == 1


@pytest.mark.skipif(SANITIZED, reason="a thread that is starting may hold the sanitizer's locks")
def test_a_forked_child_has_its_own_trace(tmp_path):
    play("fork_before_cuda")
    assert sizes_by_trace(tmp_path) == [[FIRST_SIZE], [SECOND_SIZE]]


def test_exec_keeps_the_earlier_trace(tmp_path):
    play("exec_again")
    assert sizes_by_trace(tmp_path) == [[FIRST_SIZE], [SECOND_SIZE]]


def test_a_daemon_is_traced(tmp_path):
    play("daemonise")
    assert sizes(tmp_path) == [FIRST_SIZE]


@pytest.mark.skipif(UNDER_TSAN, reason="TSan doesn't know that the writer has its own descriptors")
def test_closing_every_descriptor_harms_neither_the_program_nor_the_trace(tmp_path):
    play("close_everything")
    assert (tmp_path / "own-file").read_bytes() == b""
    assert sizes(tmp_path) == [FIRST_SIZE, SECOND_SIZE]


def test_the_trace_stays_put_when_the_program_changes_directory(tmp_path):
    (tmp_path / "elsewhere").mkdir()
    play("change_directory")
    assert sizes(tmp_path / "mempool-traces") == [FIRST_SIZE, SECOND_SIZE]


def test_frees_from_atexit_and_destructors_work_and_are_traced(tmp_path):
    play("free_late")
    assert sizes(tmp_path, "free") == [FIRST_SIZE, SECOND_SIZE]


def test_no_cuda_call_is_made_at_exit_or_from_our_threads(tmp_path):
    play("end_with_a_marker", SIMGPU_LOG="calls")
    calls = [line.split() for line in (tmp_path / "calls").read_text().splitlines()]
    assert calls[-1][2] == "cuDeviceGetCount"
    assert all(pid == tid for pid, tid, _ in calls)


@pytest.mark.parametrize(
    ("visible", "uuid"), [("2,0", "33333333"), ("GPU-2222", "22222222"), ("0,7,1", "11111111")]
)
def test_the_trace_names_the_device_that_was_visible(visible, uuid, tmp_path):
    play("work", SIMGPU_DEVICES=3, CUDA_VISIBLE_DEVICES=visible)
    (device,) = read_events(tmp_path, "device")
    assert device["dev"] == 0
    assert uuid in device["uuid"]


def test_no_visible_device_gives_the_drivers_errors():
    assert play("use_first_device_if_any", CUDA_VISIBLE_DEVICES="").stdout == "100\n3\n"


@pytest.mark.parametrize(
    ("variable", "value", "way_out"),
    [
        ("MEMPOOL_POOL", "rund", "round"),
        ("MEMPOOL_FREE", "async", "barrier"),
        ("MEMPOOL_PAGE_SIZE", "1000", "power of two"),
        ("MEMPOOL_LINEAR_CUTOFF", "19", "20 to 34"),
        ("MEMPOOL_LIMIT", "-1G", "8G"),
    ],
)
def test_a_bad_option_ends_the_program_with_one_line(variable, value, way_out, tmp_path):
    (line,) = play("work", status=2, **{variable: value}).stderr.splitlines()
    assert line.startswith(f"mempool: {variable}={value} ")
    assert way_out in line
    assert not list(tmp_path.iterdir())


def test_variables_from_a_file_with_crlf_mean_the_same(tmp_path):
    play("work", MEMPOOL_TRACE="t.jsonl\r", MEMPOOL_ROLE="server\r", MEMPOOL_POOL="round\r")
    (start,) = read_events(tmp_path / "t.jsonl", "start")
    assert (start["role"], start["pool"]) == ("server", "round")


def test_an_unknown_option_gets_one_warning_with_the_nearest_name():
    (line,) = play("work", MEMPOOL_LIMT="1G", MEMPOOL_TRACE="off").stderr.splitlines()
    assert "MEMPOOL_LIMT" in line
    assert "MEMPOOL_LIMIT" in line


@needs_plain_build
def test_the_library_needs_only_the_c_library():
    needed = re.findall(r"NEEDED.*\[(.*?)[.-]", run(["readelf", "-d", SHIM], shim=False).stdout)
    assert "libc" in needed
    assert set(needed) <= {"libc", "libm", "libdl", "libpthread", "ld"}


@needs_plain_build
def test_the_library_exports_only_its_list():
    table = run(["nm", "-D", "--defined-only", SHIM], shim=False).stdout
    hooked = re.findall(r" t wrap_(cu\w+)$", run(["nm", SHIM], shim=False).stdout, re.MULTILINE)
    exported = re.findall(r" [^A] (\w+)", table)  # A is a version's name
    assert set(exported) == {*hooked, *OTHER_EXPORTS}
