"""How the tests in gpu/ run programs on the real driver, with and without the shim."""

import socket
import sys
from concurrent.futures import ThreadPoolExecutor

from harness import BUILD, ROOT, read_events, run

FRAMEWORKS = ROOT / "tests/gpu/frameworks"
PROGRAMS = BUILD / "tests/gpu"
HANG_SECONDS = 100

# Many processes share the machine, and talk to nothing outside it.
SETTINGS = {
    "PYTHONFAULTHANDLER": 1,
    "PYTHONUNBUFFERED": 1,
    "PYTHONPATH": f"{ROOT / 'examples'}:{PROGRAMS / 'python'}",
    "OMP_NUM_THREADS": 1,
    "TORCHINDUCTOR_COMPILE_THREADS": 1,
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "JAX_PLATFORMS": "cuda",
    "NCCL_SOCKET_IFNAME": "lo",
    "OMPI_ALLOW_RUN_AS_ROOT": 1,
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": 1,
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
}


def python(program, *arguments):
    return [sys.executable, FRAMEWORKS / program, *arguments]


def torchrun(program, *arguments):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    options = ["--nproc-per-node=1", "--master-addr=127.0.0.1", f"--master-port={port}"]
    return [
        sys.executable,
        "-m",
        "torch.distributed.run",
        *options,
        FRAMEWORKS / program,
        *arguments,
    ]


def run_on_gpu(command, folder, *, shim=True, status=0, seconds=HANG_SECONDS, **settings):
    """Traces go to `folder`. A program that hangs is aborted, so that Python prints its stacks."""
    watched = ["timeout", "--signal=ABRT", "--kill-after=5", seconds, *command]
    settings = SETTINGS | settings | {"shim": shim, "sim": False}
    done = run(watched, cwd=folder, input="", status=None, timeout=None, **settings)
    title = f"{'with' if shim else 'without'} the shim, status {done.returncode}"
    print(f"----- {title}\n{done.stdout[-4000:]}\n{done.stderr[-4000:]}")
    assert status in (None, done.returncode), title
    return done


def run_both_ways(make_command, folder, **settings):
    """What it prints without the shim and with it. The two run at once."""
    with ThreadPoolExecutor() as threads:
        runs = [
            threads.submit(run_on_gpu, make_command(), folder, shim=shim, **settings)
            for shim in (False, True)
        ]
        return [finished.result().stdout for finished in runs]


def traces_in(folder):
    return [read_events(path) for path in sorted(folder.rglob("*.jsonl"))]


def of_kind(events, kind):
    return [event for event in events if event["ev"] == kind]


def assert_audit_is_clean(folder, processes=1):
    """CUPTI saw allocations in that many processes, and none that the shim didn't."""
    traces = [events for events in traces_in(folder) if of_kind(events, "alloc")]
    assert len(traces) == processes
    for events in traces:
        assert of_kind(events, "missed") == []
        assert [end.get("audited", 0) > 0 for end in of_kind(events, "end")] == [True]
