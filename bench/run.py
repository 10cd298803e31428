"""Measures mempool beside its peers, and prints each target with its figure.

Needs only what `make gpu-programs` built. Exits 1 if a measurement failed; a missed target is a
result, not a failure.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

import array_cost
import baseline
import host
import interfaces
import live
import micro
import pause
import planned
import programs
import pytorch
import recorded
import release
import swap
import swap_long
from model import accuracy
from session import ROOT, Session, print_table

SECTIONS: dict[str, Callable[[Session], None]] = {
    "micro": micro.measure,
    "replay": recorded.measure_default_pool,
    "replay-kernels": recorded.measure_with_kernels,
    "numba": programs.measure_numba,
    "fft-plans": programs.measure_fft_plans,
    "thrust": programs.measure_thrust,
    "baseline": baseline.measure,
    "startup": programs.measure_startup,
    "pytorch": pytorch.measure_tracing,
    "accuracy": accuracy.measure,
    "arrays": array_cost.measure,
    "arena": recorded.measure_arena,
    "release": release.measure,
    "pause": pause.measure,
    "planned": planned.measure,
    "pytorch-arena": pytorch.measure_replaced_allocator,
    "interfaces": interfaces.measure,
    "swap": swap.measure,
    "swap-long": swap_long.measure,
    "host": host.measure,
    "live": live.measure,
}
NEED_NO_GPU = {"startup", "host", "live"}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)} (default: all)")
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="what make built")
    parser.add_argument(
        "--traces",
        type=Path,
        default=ROOT.parent / "shared/traces",
        help="a folder of op,id,bytes CSV files, plain or .xz (default: ../shared/traces)",
    )
    parser.add_argument(
        "--json", type=Path, help="where to save it all (default: BUILD/bench.json)"
    )
    args = parser.parse_args()
    args.sections = args.sections or list(SECTIONS)
    args.json = args.json or args.build / "bench.json"
    for name in args.sections:
        if name not in SECTIONS:
            parser.error(f"{name} is not a section; use {', '.join(SECTIONS)}")
    if not (args.build / "libmempool.so").exists():
        parser.error(f"{args.build} has no libmempool.so; run `make gpu-programs`")
    if set(args.sections) - NEED_NO_GPU and subprocess.call([ROOT / "scripts/has-gpu"]):
        parser.error("the benchmarks need an NVIDIA GPU, and nvidia-smi shows none")
    return args


def save(session: Session, path: Path) -> None:
    results = {
        "targets": [asdict(target) for target in session.targets],
        "failures": session.failures,
        "measured": session.measured,
    }
    path.write_text(json.dumps(results, indent=1) + "\n")


def main() -> int:
    args = parse_arguments()
    with tempfile.TemporaryDirectory(prefix="mempool-bench-") as scratch:
        session = Session(args.build.resolve(), args.traces, Path(scratch))
        if set(args.sections) - NEED_NO_GPU:
            query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
            session.measured["gpu"] = session.output_of(query).splitlines()[0]
            print("GPU and driver:", session.measured["gpu"])
        for name in args.sections:
            start = time.monotonic()
            with session.surviving(name):
                SECTIONS[name](session)
            save(session, args.json)
            print(f"\n({name} took {time.monotonic() - start:.0f} s)", flush=True)

    rows = [[t.what, t.target, t.figure, "met" if t.met else "MISSED"] for t in session.targets]
    print_table("Targets", [["what", "target", "figure", ""], *rows])
    print(f"\nSaved in {args.json}")
    if session.failures:
        print("Not measured:", ", ".join(session.failures))
    return 1 if session.failures else 0


if __name__ == "__main__":
    sys.exit(main())
