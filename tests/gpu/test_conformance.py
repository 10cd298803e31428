"""The conformance suite on the real driver. A context costs a good part of a second to make, so
cases share a process where they can."""

import pytest
from conformance import SETUPS, Setup, list_cases, run_cases, sharing_a_process

CASES = list_cases()
ARENAS = [setup for setup in SETUPS if setup.pool == "arena"]
AUTOS = [Setup("auto"), Setup("auto", churn=True)]
LONERS = [
    pytest.param(
        case,
        setup,
        id=f"{case.name}-{setup}",
        marks=[pytest.mark.exclusive] * ("whole-device" in case.needs),
    )
    for case in CASES
    for setup in (ARENAS if "arena" in case.needs else [Setup(), Setup("fine"), *AUTOS])
    if "own-process" in case.needs and "simulated" not in case.needs and case.applies_to(setup)
]


@pytest.mark.parametrize("setup", SETUPS, ids=str)
def test_cases_that_share_the_device(setup, tmp_path):
    run_cases(sharing_a_process(CASES, whole_device=False), setup, tmp_path / "run", sim=False)


@pytest.mark.exclusive
@pytest.mark.parametrize("setup", SETUPS, ids=str)
def test_cases_that_fill_the_device(setup, tmp_path):
    run_cases(sharing_a_process(CASES, whole_device=True), setup, tmp_path / "run", sim=False)


@pytest.mark.parametrize(("case", "setup"), LONERS)
def test_case_in_its_own_process(case, setup, tmp_path):
    run_cases([case], setup, tmp_path / "run", sim=False)
