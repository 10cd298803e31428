"""What the shim costs PyTorch: a training step, and a tensor beside PyTorch's own recorder.
And what PyTorch gains with its tensors on the arena."""

import time
from typing import NamedTuple

from session import BenchError, Session, print_table, require_every_event
from turns import (
    Process,
    Processes,
    Times,
    Variant,
    call_all,
    difference,
    run_side_by_side,
    started,
    take_turns,
)


class Job(NamedTuple):
    width: int
    layers: int
    batch_size: int
    lengths: list[int]  # of the batches in one turn


GPU_BOUND = Job(width=1024, layers=4, batch_size=16, lengths=[512] * 2)
LAUNCH_BOUND = Job(width=64, layers=12, batch_size=2, lengths=[32] * 3)
VARYING = GPU_BOUND._replace(lengths=[208, 352, 136, 440, 512])
GPU_BOUND_ROUNDS = 8
LAUNCH_BOUND_ROUNDS = 100  # the CPU's time varies more than the GPU's

LIMIT = "8G"
TOO_LARGE = VARYING._replace(batch_size=128)  # for LIMIT

VARIANTS = {
    "plain": Variant(4),
    "defaults": Variant(4, {}),
    "stacks=python": Variant(2, {"MEMPOOL_STACKS": "python"}),
    "stacks=all": Variant(2, {"MEMPOOL_STACKS": "all"}),
}
# The `stacks` of _record_memory_history, and the variant that records the same.
RECORDERS = {"recorder, python": "python", "recorder, all": "all"}
TENSOR_ROUNDS = 5
TENSOR_RUNS = 5  # in a turn
TENSORS = 1500  # in a run
WRITER_DELAY_SECONDS = 0.3  # the trace is at most 100 ms behind


def step_in_turns(processes: Processes, job: str, rounds: int) -> Times:
    return take_turns(processes, rounds, lambda _, process: float(process.call("step_ms", job)))


def judge_step(session: Session, job: str, times: Times, most_percent: float) -> None:
    """`times` has two variants, of which the first is the baseline."""
    baseline, variant = times
    session.measured[f"step_ms, {variant}, {job}"] = times
    step = difference(times, variant, baseline)
    percent, noise = (100 * ms / step.baseline for ms in (step.added, step.noise))
    figure = f"{percent:+.2f}% ± {noise:.2f} of {step.baseline:.1f} ms"
    print(f"\nA {job} step, {variant}: {figure}")
    what = f"PyTorch step, {variant}, {job}"
    session.judge(what, f"+{most_percent:g}%", figure, percent <= most_percent)


def judge_tensors(session: Session, processes: Processes, labelled: bool) -> None:
    kind = "a tensor with its module and shape" if labelled else "a tensor"

    def turn(name: str, process: Process) -> float:
        return float(process.call("tensor_us", TENSOR_RUNS, TENSORS, RECORDERS.get(name), labelled))

    groups = {**processes, **dict.fromkeys(RECORDERS, processes["plain"])}
    times = take_turns(groups, TENSOR_ROUNDS, turn)
    session.measured["labelled_tensor_us" if labelled else "tensor_us"] = times
    costs = {name: difference(times, name, "plain") for name in groups}
    rows = [
        [name, f"{c.baseline + c.added:.2f}", f"{c.added:+.2f}", f"± {c.noise:.2f}"]
        for name, c in costs.items()
    ]
    print_table(f"Microseconds to make and free {kind}", [["", "in all", "added", ""], *rows])
    for recorder, stacks in RECORDERS.items():
        most, ours = costs[recorder].added / 2, costs[f"stacks={stacks}"]
        figure = f"{ours.added:+.2f} us ± {ours.noise:.2f}"
        what = f"{kind}, stacks={stacks}: half the recorder"
        session.judge(what, f"{most:+.2f} us", figure, ours.added <= most)


def measure_tracing(session: Session) -> None:
    with started(session, VARIANTS) as processes:
        pair = {name: processes[name] for name in ("plain", "defaults")}
        # All of them train, so that none is still starting while another is timed, and all have
        # the same history when their tensors are.
        call_all(processes, "prepare", "launch-bound", *LAUNCH_BOUND)
        call_all(pair, "prepare", "GPU-bound", *GPU_BOUND)
        times = step_in_turns(pair, "GPU-bound", GPU_BOUND_ROUNDS)
        judge_step(session, "GPU-bound", times, most_percent=1)
        times = run_side_by_side(pair, LAUNCH_BOUND_ROUNDS, "step_ms", "launch-bound")
        judge_step(session, "launch-bound", times, most_percent=2)
        for labelled in (False, True):
            judge_tensors(session, processes, labelled)

        time.sleep(WRITER_DELAY_SECONDS)
        made = 2 * TENSOR_ROUNDS * TENSOR_RUNS * TENSORS
        for name in VARIANTS.keys() - {"plain"}:
            for process in processes[name]:
                require_every_event(process.trace, "tensor_alloc", made, or_more=True)


def measure_replaced_allocator(session: Session) -> None:
    launcher = [session.build / "mempool", "run", "--replace-torch-allocator"]
    limit = {"MEMPOOL_LIMIT": LIMIT, "MEMPOOL_TRACE": "off"}
    timed = {"plain": Variant(3), "on the arena": Variant(3, {}, launcher)}
    limited = {
        "PyTorch": Variant(1, limit),
        "expandable": Variant(1, limit | {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}),
        "on the arena": Variant(1, limit, launcher),
    }
    with started(session, timed) as pair:
        with session.surviving("the largest batch"), started(session, limited) as processes:
            sizes = call_all(processes, "largest_batch", *TOO_LARGE)
            session.measured["largest_batch"] = sizes
            rows = [[name, str(size)] for name, (size,) in sizes.items()]
            print_table(f"The largest batch that fits in {LIMIT}", [["", "sequences"], *rows])

        for name, job in (("fixed shapes", GPU_BOUND), ("varying shapes", VARYING)):
            call_all(pair, "prepare", name, *job)
            judge_step(session, name, step_in_turns(pair, name, GPU_BOUND_ROUNDS), most_percent=3)
        losses = call_all(pair, "losses", *VARYING)
        if any(run != losses["plain"][0] for runs in losses.values() for run in runs):
            raise BenchError(f"the losses differ: {losses}")
        print("\nThe losses are the same.")
