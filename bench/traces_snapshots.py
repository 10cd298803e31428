"""`peak` and `report` on large snapshots of PyTorch's, beside Python's `pickle.load`."""

import os
import pickle
import sys
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path

from session import MIB, Session
from traces_commands import Column, costs_on, print_costs
from traces_cost import cost_of

# The frames of each stack. PyTorch's default has the C++ frames too.
DEPTHS = {"Python stacks": 12, "Python and C++ stacks": 80}
LOAD = "import os, pickle, sys; data = pickle.load(open(sys.argv[1], 'rb')); os._exit(0)"
FACTOR = 2


def write_snapshot(path: Path, depth: int, size_bytes: int) -> int:
    """Repeats a training step. As in PyTorch's own, each entry has a list of shared frames, and a
    free's two entries share theirs. Returns the number of entries."""
    made_up = import_module("snapshots")  # from tests/
    outer = made_up.frames(*((f"{made_up.TORCH}/nn/x.py", n, "call") for n in range(depth - 3)))
    gpu = made_up.training(3, layers=48, outer=outer)
    step = gpu.history[len(made_up.training(2, layers=48).history) :]

    def add_steps(count: int) -> None:
        for entry in step * count:
            shares = entry["action"] == "free_completed"
            frames = gpu.history[-1]["frames"] if shares else list(entry["frames"])
            time_us = gpu.history[-1]["time_us"] + 10
            more = {"user_metadata": "", "pool_id": (0, entry["stream"])}
            gpu.history.append(entry | more | {"frames": frames, "time_us": time_us})

    def pickled_bytes() -> int:
        return len(pickle.dumps(made_up.snapshot_of(gpu)))

    before = pickled_bytes()
    add_steps(10)
    add_steps(10 * size_bytes // (pickled_bytes() - before))
    with path.open("wb") as file:
        pickle.dump(made_up.snapshot_of(gpu), file)
    return len(gpu.history)


def measure_snapshots(session: Session, size_bytes: int) -> None:
    path, columns = session.scratch / "snapshot.pickle", []
    for name, depth in DEPTHS.items():
        with ProcessPoolExecutor(1) as other:  # which takes its gigabytes with it
            entries = other.submit(write_snapshot, path, depth, size_bytes).result()
        load = cost_of([sys.executable, "-c", LOAD, path])
        costs = costs_on(session, path, ["peak", "report"])
        title = f"{name}: {os.path.getsize(path) / 1e6:.0f} MB, {entries:,} entries"
        columns.append(Column(title, costs | {"pickle.load": load}))
        for command, cost in costs.items():
            time, memory = cost.seconds / load.seconds, cost.memory_bytes / load.memory_bytes
            session.judge(
                f"{command} on a snapshot with {name}",
                f"{FACTOR}x pickle.load",
                f"{time:.2f}x the time, {memory:.2f}x the memory ({cost.memory_bytes // MIB} MiB)",
                max(time, memory) <= FACTOR,
            )
    path.unlink()
    print_costs("Snapshots", columns)
