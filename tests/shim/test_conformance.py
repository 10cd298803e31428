"""The conformance suite on the simulated driver."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from conformance import (
    CHANGED_ON_PURPOSE,
    SETUPS,
    STILL_OBSERVABLE,
    Setup,
    list_cases,
    run_cases,
    sharing_a_process,
)
from harness import SIM

CASES = list_cases()


def run_everywhere(cases, folder, setups=SETUPS, **settings):
    with ThreadPoolExecutor(len(setups)) as threads:  # cases mostly wait for slow kernels
        runs = [threads.submit(run_cases, cases, s, folder / str(s), **settings) for s in setups]
    failures = [str(run.exception()) for run in runs if run.exception()]
    if failures:
        pytest.fail("\n".join(failures), pytrace=False)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_promise(case, tmp_path):
    run_everywhere([case], tmp_path)


@pytest.mark.parametrize("whole_device", [False, True])
def test_cases_share_a_process_as_on_a_gpu(whole_device, tmp_path):
    run_everywhere(sharing_a_process(CASES, whole_device=whole_device), tmp_path)


def test_a_driver_for_cuda_12_0_keeps_the_promises(tmp_path):
    cases = sharing_a_process(CASES, whole_device=False)
    setups = [Setup(), Setup("fine"), Setup("fine", "barrier")]
    run_everywhere(cases, tmp_path, setups, LD_LIBRARY_PATH=SIM / "12.0")


def test_the_exceptions_name_cases():
    assert STILL_OBSERVABLE.union(*CHANGED_ON_PURPOSE.values()) <= {case.name for case in CASES}
