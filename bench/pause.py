"""How fast a PyTorch job with 16 GiB live leaves the GPU and comes back, beside the driver's
checkpoint alone. Run as a program, it is that job, and evaluates each line of its input."""

import ctypes
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from release import smi_bytes
from session import GIB, MIB, BenchError, Session, Settings, print_columns

LIVE_BYTES = int(os.environ.get("BENCH_PAUSE_BYTES", 16 * GIB))
TENSORS = 256
GIVE_UP_SECONDS = 60
CHANGES = ('{"ev":"sleep"', '{"ev":"resume"')
Job = Callable[[str], float]


@contextmanager
def job(session: Session, shim: Settings | None) -> Iterator[Job]:
    command, pipe = [sys.executable, __file__], subprocess.PIPE
    env = session.environment(shim)
    with subprocess.Popen(command, env=env, stdin=pipe, stdout=pipe, text=True) as process:

        def ask(line: str) -> float:
            assert process.stdin and process.stdout
            print(line, file=process.stdin, flush=True)
            if not (answer := process.stdout.readline()):
                raise BenchError(f"the job failed at {line}")
            return float(answer)

        try:
            ask("check()")
            yield ask
            ask("check()")
        finally:
            process.kill()


def measure_driver(session: Session) -> dict[str, float]:
    with job(session, None) as ask:
        return {
            "out": ask("driver('Lock', 'Checkpoint')"),
            "back": ask("driver('Restore', 'Unlock')"),
        }


def measure_command(session: Session) -> dict[str, float]:
    before = smi_bytes(session, "used")
    with job(session, {"MEMPOOL_POOL": "arena"}) as ask:
        pid = int(ask("os.getpid()"))
        out = session.mempool_json("pause", pid)["took_ns"]
        left = smi_bytes(session, "used") - before
        back = session.mempool_json("resume", pid)["took_ns"]
    session.judge("nvidia-smi during a pause", "nothing left", f"{left // MIB} MiB", left <= 0)
    return {"out": out / 1e9, "back": back / 1e9}


def measure_waking(session: Session) -> float:
    """Bytes a second, as the program sees them."""
    trace = session.scratch / "sleep.jsonl"
    with job(session, {"MEMPOOL_SLEEP_AFTER": "2s", "MEMPOOL_TRACE": trace}) as ask:
        deadline = time.monotonic() + GIVE_UP_SECONDS
        while time.monotonic() < deadline:
            time.sleep(0.5)
            lines = trace.read_text().split("\n")[:-1]
            changes = [json.loads(line) for line in lines if line.startswith(CHANGES)]
            if changes and changes[-1]["ev"] == "sleep":
                return int(changes[-1]["size"]) / ask("touch()")
    raise BenchError("the job didn't fall asleep")


def measure(session: Session) -> None:
    seconds = {"the driver alone": measure_driver(session), "mempool": measure_command(session)}
    session.measured["pause_s"] = seconds
    print_columns(f"Seconds to move {LIVE_BYTES / GIB:.1f} GiB", seconds, "{:.2f}".format)
    for way, least in [("out", 5), ("back", 3)]:
        speedup = seconds["the driver alone"][way] / seconds["mempool"][way]
        session.judge_speedup(f"a pause, {way}", least, [speedup])
    rate = session.measured["waking_bytes_per_s"] = measure_waking(session)
    session.judge("waking from sleep", "30 GiB/s", f"{rate / GIB:.1f} GiB/s", rate >= 30 * GIB)


def work() -> None:
    import torch

    data = torch.arange(LIVE_BYTES // TENSORS // 8)
    tensors = [data.cuda() for _ in range(TENSORS)]

    def check() -> int:
        assert all(torch.equal(tensor.cpu(), data) for tensor in tensors[:: TENSORS // 8])
        return 0

    def touch() -> float:
        start = time.perf_counter()
        tensors[0][0].item()
        return time.perf_counter() - start

    def driver(*steps: str) -> float:
        cuda, start = ctypes.CDLL("libcuda.so.1"), time.perf_counter()
        for step in steps:
            assert getattr(cuda, f"cuCheckpointProcess{step}")(os.getpid(), bytes(64)) == 0
        return time.perf_counter() - start

    for line in sys.stdin:
        print(eval(line, {"os": os, "check": check, "touch": touch, "driver": driver}), flush=True)


if __name__ == "__main__":
    work()
