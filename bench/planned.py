"""MEMPOOL_PLAN=auto under real training with fixed shapes: what it holds and maps once settled."""

import json
import time
from pathlib import Path

from pytorch import GPU_BOUND, WRITER_DELAY_SECONDS
from session import MIB, Session
from turns import Variant, call_all, started

SETTLING_TURNS = 12
MEASURED_TURNS = 3


def last_stretch(trace: Path, start: int) -> dict[str, int]:
    """Of device memory, from line `start` on."""
    held = live = 0
    found = {"driver_calls": 0, "held_bytes": 0, "live_bytes": 0}
    for number, event in enumerate(map(json.loads, trace.read_text().splitlines())):
        if event.get("mem") != "device":
            continue
        held += {"acquire": 1, "release": -1}.get(event["ev"], 0) * event["size"]
        live += {"alloc": 1, "free": -1}.get(event["ev"], 0) * event["size"]
        if number >= start:
            found["driver_calls"] += event["ev"] in ("acquire", "release")
            found["held_bytes"] = max(found["held_bytes"], held)
            found["live_bytes"] = max(found["live_bytes"], live)
    return found


def measure(session: Session) -> None:
    launcher = [session.build / "mempool", "run", "--replace-torch-allocator"]
    variants = {plan: Variant(1, {"MEMPOOL_PLAN": plan}, launcher) for plan in ("off", "auto")}
    with started(session, variants) as processes:

        def train(turns: int) -> None:
            for _ in range(turns):
                call_all(processes, "step_ms", "job")
            time.sleep(WRITER_DELAY_SECONDS)

        call_all(processes, "prepare", "job", *GPU_BOUND._replace(lengths=GPU_BOUND.lengths[:1]))
        train(SETTLING_TURNS)
        traces = {plan: process.trace for plan, (process,) in processes.items()}
        starts = {plan: trace.read_text().count("\n") for plan, trace in traces.items()}
        train(MEASURED_TURNS)
        results = {plan: last_stretch(trace, starts[plan]) for plan, trace in traces.items()}

    session.measured["planned"] = results
    for plan, result in results.items():
        held, live, calls = (result[key] for key in ("held_bytes", "live_bytes", "driver_calls"))
        print(f"\nplan={plan}: {held / MIB:.0f} MiB held, {live / MIB:.0f} live, {calls} calls")
    calls = results["auto"]["driver_calls"]
    ratio = results["auto"]["held_bytes"] / results["auto"]["live_bytes"]
    session.judge("plan, settled: driver calls", "0", str(calls), calls == 0)
    session.judge("plan, settled: held over live", "1.01", f"{ratio:.4f}", ratio <= 1.01)
