"""32 threads lose and misorder no event, in bounded host memory. `make soak` runs it at length."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import SANITIZED, run

MIB = 1 << 20
SOAK_EVENTS = int(os.environ.get("SOAK_EVENTS", 0))
PAIRS = (SOAK_EVENTS or 400_000) // 256 * 128  # in whole rounds of the threads
BLOCKS = 50_000 if SOAK_EVENTS else 20_000
MANY_BLOCKS = 1_000_000


def host_bytes(stage, pairs, blocks=BLOCKS, **settings):
    done = run([stage.programs / "crowd", pairs, blocks], timeout=None, **settings)
    return [int(word) for word in done.stdout.split()]


def record_and_check(stage):
    """A soak's trace is too long to keep, so it is checked as it comes through a pipe."""
    settings = {"MEMPOOL_TRACE": stage.trace, "MEMPOOL_TRACE_LIMIT": "none"}
    check = [stage.programs / "crowd_check", stage.trace]
    if not SOAK_EVENTS:
        return host_bytes(stage, PAIRS, **settings), run(check, shim=False)
    os.mkfifo(stage.trace)
    with ThreadPoolExecutor() as threads:
        checked = threads.submit(run, check, shim=False, timeout=None)
        return host_bytes(stage, PAIRS, **settings), checked.result()


def test_crowd_of_threads_is_recorded_in_order_and_in_bounded_memory(stage):
    (early, late, full), checked = record_and_check(stage)
    assert checked.stdout.split() == [str(PAIRS + BLOCKS), str(PAIRS)]

    _, bare, bare_full = host_bytes(stage, 12_800, shim=False)
    early, late, full = early - bare, late - bare, full - bare_full
    print(
        f"\n{2 * PAIRS} events; the shim's host memory in MiB: {early / MIB:.1f} after a quarter,"
    )
    print(f"{late / MIB:.1f} after all, {full / MIB:.1f} with {BLOCKS} live blocks")
    if not SANITIZED:
        assert late < 32 * MIB
        assert full < 32 * MIB + 200 * BLOCKS
    if SOAK_EVENTS:  # a short run is still filling its buffers
        assert late < early + 2 * MIB


@pytest.mark.skipif(not SOAK_EVENTS, reason="part of make soak")
def test_a_million_live_blocks_take_200_bytes_each(stage):
    *_, bare = host_bytes(stage, 12_800, MANY_BLOCKS, shim=False)
    *_, full = host_bytes(stage, 12_800, MANY_BLOCKS, MEMPOOL_TRACE=os.devnull)
    print(f"\nwith {MANY_BLOCKS} live blocks: {(full - bare) / MIB:.1f} MiB")
    assert full - bare < 32 * MIB + 200 * MANY_BLOCKS
