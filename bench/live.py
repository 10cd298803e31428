"""How soon `mempool top` and `mempool metrics` answer, and what polling costs a job. Both are CPU
time on the host, so the jobs run on the simulated driver. Run as a program, it is one of them: it
holds a block from each of many call stacks, and reports its CPU time for each line of its input."""

import ctypes
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import CodeType

from session import BenchError, Session, print_table

PROCESSES = 64
RUNS = 11
POLLS = 10
LINES = 200
# A training job has one or two thousand call stacks with live tensors.
USUAL = (2_000, 2_000)
SIZES = {"usual": USUAL, "many stacks": (20_000, 20_000), "many blocks": (2_000, 400_000)}
MOST_MS, MOST_PERCENT = 100, 0.5

Job = subprocess.Popen[str]


def cpu_seconds(job: Job) -> float:
    assert job.stdin and job.stdout
    print(file=job.stdin, flush=True)
    return float(job.stdout.readline())


@contextmanager
def jobs_of(session: Session, sizes: list[tuple[int, int]]) -> Iterator[list[Job]]:
    settings = {"MEMPOOL_TRACE": "/dev/null", "MEMPOOL_LOG": "quiet"}
    env = session.environment(settings | {"LD_LIBRARY_PATH": str(session.build / "sim")})
    with ExitStack() as stack:
        jobs = []
        for size in sizes:
            command, pipe = [sys.executable, "-S", __file__, *map(str, size)], subprocess.PIPE
            job = subprocess.Popen(command, env=env, stdin=pipe, stdout=pipe, text=True)
            jobs.append(stack.enter_context(job))
            cpu_seconds(job)
        yield jobs


def answer_ms(session: Session, jobs: list[Job], *words: str) -> list[float]:
    times, pids = [], [job.pid for job in jobs]
    for _ in range(RUNS):
        start = time.perf_counter()
        text = session.output_of([session.build / "mempool", *words, "--timeout=60s", *pids])
        times.append(1000 * (time.perf_counter() - start))
        if "no_answer" in text or text.count("line0.py") < len(jobs):
            raise BenchError(f"some process is missing from mempool {words[0]}")
    return times


def polling_percent(session: Session, job: Job) -> float:
    """The CPU time of all the job's threads, as if each poll held the job up for all of it."""
    command = [session.build / "mempool", "top", "--json", "--timeout=60s", job.pid]
    session.output_of(command)
    start = cpu_seconds(job)
    time.sleep(POLLS)
    idle = cpu_seconds(job)
    for _ in range(POLLS):
        time.sleep(1)
        if json.loads(session.output_of(command))["processes"][0]["state"] != "running":
            raise BenchError("the job didn't answer")
    return 100 * (cpu_seconds(job) - idle - (idle - start)) / POLLS


def measure(session: Session) -> None:
    with jobs_of(session, [USUAL] * PROCESSES) as jobs:
        commands = ["top --once", "top --json", "metrics"]
        times = {words: answer_ms(session, jobs, *words.split()) for words in commands}
    with jobs_of(session, list(SIZES.values())) as jobs:
        costs = {name: polling_percent(session, job) for name, job in zip(SIZES, jobs, strict=True)}
    session.measured["live"] = {"answer_ms": times, "polling_percent": costs}

    rows = [[name, f"{ms[0]:.0f}", f"{statistics.median(ms):.0f}"] for name, ms in times.items()]
    print_table(f"Milliseconds for {PROCESSES} processes", [["", "first", "median"], *rows])
    rows = [[name, *map(str, SIZES[name]), f"{cost:.2f}%"] for name, cost in costs.items()]
    print_table("Polled each second", [["job", "stacks", "blocks", "of a core"], *rows])
    ms, cost = max(map(statistics.median, times.values())), max(costs.values())
    session.judge(f"top and metrics, {PROCESSES} processes", "100 ms", f"{ms:.0f} ms", ms < MOST_MS)
    session.judge("polling a job each second", "0.5%", f"{cost:.2f}%", cost < MOST_PERCENT)


def work(stacks: int, blocks: int) -> None:
    driver, block = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    assert driver.cuInit(0) == 0
    assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(block), 0) == 0
    assert driver.cuCtxSetCurrent(block) == 0
    names = {"alloc": driver.cuMemAlloc_v2, "out": ctypes.byref(block), "size": ctypes.c_size_t}
    lines: list[CodeType] = [
        compile(f"assert alloc(out, size({512 * (LINES - i)})) == 0", f"line{i}.py", "exec")
        for i in range(LINES)
    ]
    callers = [compile("exec(line)", f"caller{i}.py", "exec") for i in range(stacks // LINES)]
    for i in range(blocks):
        exec(callers[i % stacks // LINES], names, {"line": lines[i % LINES]})
    for _ in sys.stdin:
        print(time.process_time(), flush=True)


if __name__ == "__main__":
    work(*map(int, sys.argv[1:]))
