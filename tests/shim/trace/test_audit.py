"""MEMPOOL_AUDIT=on, against fake_cupti.c."""

import pytest
from harness import SIM, mempool

STRAY = "alloc=12800"


def audit(stage, script, **settings):
    libraries = f"{SIM}:{stage.programs / 'cupti'}"
    return stage.run(script, MEMPOOL_AUDIT="on", LD_LIBRARY_PATH=libraries, **settings)


@pytest.mark.parametrize("pool", ["fine", "off", "arena"])
def test_every_driver_allocation_is_checked_and_none_is_missed(stage, pool):
    audit(stage, "pairs=2000 keep=600 fork", MEMPOOL_POOL=pool)
    assert stage.events("missed") == []
    assert stage.events("end")[0]["audited"] == len(stage.events("acquire")) > 0


def test_every_family_of_calls_is_matched(stage):
    audit(stage, "every-kind")
    assert stage.events("missed") == []
    assert (
        stage.events("end")[0]["audited"] == 6
    )  # the simulated driver reports no arrays or graphs


@pytest.mark.parametrize("ending, status", [("", 0), ("_exit=0", 0), ("abort", -6)])
def test_allocation_missed_at_the_last_moment_is_recorded(stage, ending, status):
    audit(stage, f"pairs=10 {STRAY} {ending}", FAKE_CUPTI="stray", status=status)
    assert [(each["mem"], each["size"]) for each in stage.events("missed")] == [("device", 12800)]
    assert "CUPTI saw 1 allocation" in mempool("stats", stage.trace).stdout


def test_missed_allocation_is_recorded_while_the_program_runs(stage):
    audit(stage, f"{STRAY} sleep-ms=3000 kill", FAKE_CUPTI="stray", status=-9)
    assert len(stage.events("missed")) == 1


def test_taken_cupti_costs_one_line(stage):
    done = audit(stage, "pairs=10", FAKE_CUPTI="taken", MEMPOOL_LOG="quiet")
    (line,) = done.stderr.splitlines()
    assert "another tool" in line
    assert len(stage.events("alloc")) == 10 and "audited" not in stage.events("end")[0]


def test_missing_cupti_costs_one_line(stage):
    # An empty file ends the loader's search, wherever else this machine has the library.
    for name in ("libcupti.so.13", "libcupti.so.12", "libcupti.so"):
        (stage.folder / name).touch()
    settings = {"CUDA_HOME": stage.folder, "LD_LIBRARY_PATH": f"{SIM}:{stage.folder}"}
    done = stage.run("pairs=10", MEMPOOL_AUDIT="on", MEMPOOL_LOG="quiet", **settings)
    (line,) = done.stderr.splitlines()
    assert "libcupti.so" in line
    assert len(stage.events("alloc")) == 10
