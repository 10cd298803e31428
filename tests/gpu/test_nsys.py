"""Nsight Systems records the ranges, with their names, colours and sizes."""

import shutil
import sqlite3

import pytest
from harness import BUILD, SHIM, read_events
from on_gpu import run_on_gpu

MIB = 1 << 20
ACTOR = BUILD / "tests/shim/trace/actor"
PUSHED_RANGE, STARTED_RANGE = 59, 60  # NVTX_EVENTS.eventType

RANGES = """
    SELECT eventType, coalesce(text, value) AS name, color, uint64Value AS size, start, end
    FROM NVTX_EVENTS LEFT JOIN StringIds ON textId = id
    WHERE eventType IN (59, 60)
      AND domainId = (SELECT domainId FROM NVTX_EVENTS WHERE eventType = 75 AND text = 'mempool')
    ORDER BY start
"""


@pytest.mark.skipif(not shutil.which("nsys"), reason="nsys is not on PATH")
def test_nsys_shows_coloured_calls_and_lives(tmp_path):
    profile = ["nsys", "profile", "--trace=cuda,nvtx", "--sample=none", "--cpuctxsw=none"]
    profile += ["--export=sqlite", "--output=report", f"--env-var=LD_PRELOAD={SHIM}"]
    script = [f"alloc={4 * MIB}", "sleep-ms=20", "free"] * 2
    run_on_gpu([*profile, ACTOR, *script], tmp_path, shim=False, MEMPOOL_POOL="fine")

    report = sqlite3.connect(tmp_path / "report.sqlite")
    report.row_factory = sqlite3.Row
    ranges = [dict(row) for row in report.execute(RANGES)]
    print(*ranges, sep="\n")

    calls = [each for each in ranges if each["eventType"] == PUSHED_RANGE]
    assert " ".join(call["name"] for call in calls) == "alloc grow free wait alloc free wait"
    assert {call["size"] for call in calls if call["name"] in ("alloc", "free")} == {4 * MIB}
    assert calls[0]["start"] <= calls[1]["start"] <= calls[1]["end"] <= calls[0]["end"]

    lives = [each for each in ranges if each["eventType"] == STARTED_RANGE]
    assert [(life["name"], life["size"]) for life in lives] == [("program", 4 * MIB)] * 2
    assert all(life["end"] - life["start"] >= 20_000_000 for life in lives)

    colours = {each["name"]: each["color"] for each in ranges}
    assert all(colours.values()) and len(set(colours.values())) == len(colours)
    assert len(read_events(tmp_path, "alloc")) == 2
