"""Counts the instructions that the shim adds to a training step of real PyTorch, with callgrind.
Needs no GPU. Kernels aren't launched on the simulated driver, so those calls aren't counted."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import ROOT, SHIM, environment
from session import print_table
from versions import stubs
from versions.real_torch import PYTHON, RealTorch

RELEASE, STEPS = "2.11.0", 10
JOBS = {"small tensors": (64, 12, 2, 32), "labelled tensors": (1024, 4, 4, 512)}
SWITCH = """#include <valgrind/callgrind.h>
void count_from_here(void) { CALLGRIND_START_INSTRUMENTATION; }
void count_until_here(void) { CALLGRIND_STOP_INSTRUMENTATION; }
"""


def count(torch: RealTorch, folder: Path, job: tuple[int, ...], shim: str) -> tuple[int, int]:
    """Those of one step: on the threads that run PyTorch, and on the shim's own."""
    output = Path(tempfile.mkdtemp(dir=folder))
    valgrind = ["valgrind", "-q", "--tool=callgrind", "--instr-atstart=no"]
    valgrind += ["--separate-threads=yes", f"--callgrind-out-file={output}/thread"]
    step = [PYTHON, Path(__file__).with_name("step.py"), folder / "switch.so", STEPS, *job]
    env = environment(**torch.settings) | {"LD_PRELOAD": shim, "PYTHONHASHSEED": "0"}
    env["PYTHONPATH"] += f":{ROOT / 'examples'}"
    subprocess.run([*valgrind, *map(str, step)], cwd=output, env=env, check=True)
    totals = {True: 0, False: 0}
    for text in (path.read_text() for path in output.glob("thread-*")):
        totals["libtorch" in text] += int(text.rpartition("totals:")[2].split()[0])
    return totals[True] // STEPS, totals[False] // STEPS


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shims", nargs="*", default=[str(SHIM)], help="builds to compare")
    shims = parser.parse_args().shims
    rows = [["", "PyTorch", "the shim adds", "", "its own threads"]]
    with tempfile.TemporaryDirectory(prefix="mempool-bench-") as scratch:
        folder = Path(scratch)
        torch = RealTorch(RELEASE, folder)
        (folder / "switch.c").write_text(SWITCH)
        stubs.compile_c("-shared", "-o", folder / "switch.so", folder / "switch.c")
        for name, job in JOBS.items():
            plain, _ = count(torch, folder, job, "")
            for shim in shims:
                total, own = count(torch, folder, job, str(Path(shim).resolve()))
                added = total - plain
                title = f"{name}, {shim}" if len(shims) > 1 else name
                rows.append([title, f"{plain:,}", f"{added:,}", f"{added / plain:.1%}", f"{own:,}"])
    print_table("Instructions in a step", rows)
    return 0


if __name__ == "__main__":
    sys.exit(main())
