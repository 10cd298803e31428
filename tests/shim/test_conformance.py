"""The conformance suite on the simulated driver."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from conformance import (
    CHANGED_ON_PURPOSE,
    SETUPS,
    SIMULATED_SETUPS,
    STILL_OBSERVABLE,
    Setup,
    list_cases,
    run_cases,
    sharing_a_process,
)
from harness import SANITIZED, SIM, UNDER_TSAN, read_events

CASES = list_cases()
BLOCK = 4 << 20


def run_everywhere(cases, folder, setups=SETUPS, **settings):
    setups = [setup for setup in setups if any(case.applies_to(setup) for case in cases)]
    assert setups, "no case applies to any setup"
    with ThreadPoolExecutor(len(setups)) as threads:  # cases mostly wait for slow kernels
        runs = [threads.submit(run_cases, cases, s, folder / str(s), **settings) for s in setups]
    failures = [str(run.exception()) for run in runs if run.exception()]
    if failures:
        pytest.fail("\n".join(failures), pytrace=False)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_promise(case, tmp_path):
    if SANITIZED and case.name in STILL_OBSERVABLE:
        pytest.skip("it holds only without a pool, and the sanitizers' setups all have one")
    # Swapping copies this case's gigabyte, which under TSan can outlast its time limit.
    too_slow = UNDER_TSAN and case.name == "the_reserve_can_be_raised"
    run_everywhere([case], tmp_path, SETUPS if too_slow else SIMULATED_SETUPS)


@pytest.mark.parametrize("whole_device", [False, True])
def test_cases_share_a_process_as_on_a_gpu(whole_device, tmp_path):
    run_everywhere(sharing_a_process(CASES, whole_device=whole_device), tmp_path)


def test_a_driver_for_cuda_12_0_keeps_the_promises(tmp_path):
    cases = sharing_a_process(CASES, whole_device=False)
    setups = [Setup(), Setup("fine"), Setup("fine", "barrier")]
    run_everywhere(cases, tmp_path, setups, LD_LIBRARY_PATH=SIM / "12.0")


@pytest.mark.parametrize(
    ("name", "memory", "via", "sizes"),
    [
        ("two_mappings_of_a_handle_are_the_same_bytes", "device", "vmm", [BLOCK]),
        ("a_released_handle_lives_while_it_is_mapped", "device", "vmm", [BLOCK]),
        (
            "the_drivers_pool_works_and_its_blocks_may_be_freed_either_way",
            "device",
            "pool",
            [BLOCK, BLOCK],
        ),
        ("managed_memory_is_shared_with_the_host", "managed", None, [BLOCK]),
        ("host_memory_is_registered_once", "pinned", "register", [1 << 20]),
        ("arrays_come_and_go", "device", "array", [BLOCK, BLOCK + BLOCK // 8 + BLOCK // 64]),
        ("a_locality_domain_is_memory_of_its_device", "device", "vmm", [BLOCK]),
        ("a_graph_may_allocate_and_free", "device", "graph", []),
    ],
)
def test_memory_that_no_pool_keeps_is_counted_once(name, memory, via, sizes, tmp_path):
    run_cases([case for case in CASES if case.name == name], Setup("fine"), tmp_path / "run")
    events = [e for e in read_events(tmp_path) if (e.get("mem"), e.get("via")) == (memory, via)]
    assert events
    for kind in ("alloc", "free"):
        assert [event["size"] for event in events if event["ev"] == kind] == sizes


def test_running_no_case_is_a_failure(tmp_path):
    for_the_arena = [case for case in CASES if "arena" in case.needs]
    with pytest.raises(AssertionError, match="no case applies"):
        run_cases(for_the_arena, Setup("fine"), tmp_path / "run")


def test_the_exceptions_name_cases():
    assert STILL_OBSERVABLE.union(*CHANGED_ON_PURPOSE.values()) <= {case.name for case in CASES}
