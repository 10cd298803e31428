"""The parameter-server example under real launchers, on the CPU."""

import socket
from concurrent.futures import ThreadPoolExecutor

from harness import MEMPOOL, ROOT, mempool_json, run

BIN = ROOT / ".deps/torch/bin"
EXAMPLE = ROOT / "examples/parameter_server.py"
TRAIN = [EXAMPLE, "--steps", "3"]
TRACED = [MEMPOOL, "run", "--host"]
SETTINGS = {
    "shim": False,
    "sim": False,
    "timeout": 110,
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": 1,
}


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def check_the_evaluating_worker_is_found(folder):
    groups = {
        group["role"]: group for group in mempool_json("stats", cwd=folder)["ranks"]["groups"]
    }
    assert groups["server"]["typical"]["label"] == "server 0"
    assert groups["worker"]["processes"] == 2
    assert groups["worker"]["outlier"]["label"] == "worker 2"
    line = groups["worker"]["differing_lines"][0]
    assert (line["file"], line["function"]) == (str(EXAMPLE), "loss_on")
    assert mempool_json("peak", cwd=folder)["process"]["rank"] == 2


def test_under_torchrun(tmp_path):
    port = free_port()

    def launch(node, role, processes):
        flags = f"--nnodes 2 --node-rank {node} --nproc-per-node {processes} --role {role}"
        address = f"--master-addr 127.0.0.1 --master-port {port} --local-addr 127.0.0.1"
        launcher = [BIN / "python", BIN / "torchrun", *flags.split(), *address.split()]
        return run([*TRACED, *launcher, *TRAIN], cwd=tmp_path, **SETTINGS)

    with ThreadPoolExecutor() as pool:
        _, workers = pool.map(launch, [0, 1], ["server", "worker"], [1, 2])
    assert "loss after 3 steps" in workers.stdout
    check_the_evaluating_worker_is_found(tmp_path)


def test_under_mpirun(tmp_path):
    server = ["-n", 1, *TRACED, "--role", "server", BIN / "python", *TRAIN]
    workers = ["-n", 2, *TRACED, "--role", "worker", BIN / "python", *TRAIN]
    mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--mca", "plm_rsh_agent", "false"]
    done = run([*mpirun, *server, ":", *workers], cwd=tmp_path, MASTER_PORT=free_port(), **SETTINGS)
    assert "loss after 3 steps" in done.stdout
    check_the_evaluating_worker_is_found(tmp_path)
    assert (
        len(
            {process["job"] for process in mempool_json("stats", cwd=tmp_path)["processes"]}
            - {None}
        )
        == 1
    )
