"""How soon others get the memory after a process's last free. Run as a program, it is that process
or its neighbour: for each line of its input it takes that many blocks, and frees them all."""

import ctypes
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from session import GIB, MIB, BenchError, Session, Settings, print_columns

POOLS: dict[str, Settings] = {
    "auto": {"MEMPOOL_POOL": "auto"},
    "fine": {"MEMPOOL_POOL": "fine"},
    "arena, barrier": {"MEMPOOL_POOL": "arena", "MEMPOOL_FREE": "barrier"},
}
BLOCK_BYTES = 128 * MIB
DEVICE_SHARE = 0.6  # twice this doesn't fit
ROUNDS = 3  # enough for any pool to keep the blocks
MOST_SECONDS = 2
GIVE_UP_SECONDS = 10
BACK, TAKEN = "nvidia-smi shows it all back", "a neighbour that asks at once has as much"


@dataclass
class Worker:
    process: "subprocess.Popen[str]"

    def churn(self, blocks: int) -> float:
        """The seconds that the allocations took."""
        assert self.process.stdin and self.process.stdout
        print(blocks, file=self.process.stdin, flush=True)
        if not (answer := self.process.stdout.readline()):
            raise BenchError(f"a process didn't get {blocks * BLOCK_BYTES / GIB:.1f} GiB")
        return float(answer)


@contextmanager
def worker(session: Session, shim: Settings) -> Iterator[Worker]:
    command, pipe = [sys.executable, __file__], subprocess.PIPE
    env = session.environment({"MEMPOOL_LOG": "quiet", **shim})
    with subprocess.Popen(command, env=env, stdin=pipe, stdout=pipe, text=True) as process:
        started = Worker(process)
        started.churn(0)
        yield started


def smi_bytes(session: Session, field: str) -> int:
    query = ["nvidia-smi", "--id=0", f"--query-gpu=memory.{field}", "--format=csv,noheader,nounits"]
    return int(session.output_of(query)) * MIB


def measure_pool(session: Session, shim: Settings, blocks: int) -> dict[str, float]:
    with worker(session, shim) as parent, worker(session, shim) as child:
        before = smi_bytes(session, "used")
        for _ in range(ROUNDS):
            parent.churn(blocks)
        start = time.monotonic()
        if smi_bytes(session, "used") - before < blocks * BLOCK_BYTES / 2:
            raise BenchError("the pool kept no cache, so there is nothing to measure")
        while smi_bytes(session, "used") > before and time.monotonic() - start < GIVE_UP_SECONDS:
            pass
        back = time.monotonic() - start
        for _ in range(ROUNDS):
            parent.churn(blocks)
        beside_cache = child.churn(blocks)
    with worker(session, shim) as alone:
        return {
            BACK: back,
            TAKEN: beside_cache,
            "the same on an empty device": alone.churn(blocks),
        }


def measure(session: Session) -> None:
    blocks = int(smi_bytes(session, "free") * DEVICE_SHARE) // BLOCK_BYTES
    seconds = session.for_each(POOLS, lambda pool: measure_pool(session, POOLS[pool], blocks))
    session.measured["release_s"] = seconds
    title = f"Seconds after the last free of {blocks * BLOCK_BYTES / GIB:.1f} GiB"
    print_columns(title, seconds, "{:.3f}".format)
    back, taken = (max(column[row] for column in seconds.values()) for row in (BACK, TAKEN))
    session.judge("memory back after the last free", "2 s", f"{back:.2f} s", back < MOST_SECONDS)
    session.judge("a neighbour gets it", "before MEMPOOL_IDLE", f"{taken:.2f} s", taken < 1)


def work() -> None:
    driver = ctypes.CDLL("libcuda.so.1")
    context = ctypes.c_void_p()
    assert driver.cuInit(0) == 0
    assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert driver.cuCtxSetCurrent(context) == 0
    for line in sys.stdin:
        blocks = [ctypes.c_void_p() for _ in range(int(line))]
        start = time.perf_counter()
        for block in blocks:
            assert driver.cuMemAlloc_v2(ctypes.byref(block), ctypes.c_size_t(BLOCK_BYTES)) == 0
        seconds = time.perf_counter() - start
        for block in blocks:
            assert driver.cuMemFree_v2(block) == 0
        print(seconds, flush=True)


if __name__ == "__main__":
    work()
