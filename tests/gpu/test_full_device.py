"""PyTorch on a device that runs out, and the ledger against the driver's own figure."""

import re

import pytest
from harness import mempool_json
from on_gpu import of_kind, python, run_on_gpu, torchrun, traces_in

pytestmark = pytest.mark.exclusive
MIB = 1 << 20


def test_pytorch_and_its_libraries_get_the_memory_that_they_would_without_the_shim(tmp_path):
    done = run_on_gpu(python("torch_pressure.py"), tmp_path, status=None, MEMPOOL_IDLE="never")
    assert done.stdout.splitlines() == [
        "cuBLAS starts beside a full cache: ok",
        "cuDNN starts beside a full cache: ok",
        "a kernel loads beside a full cache: ok",
        "a tensor takes what mem_get_info promised: ok",
        "PyTorch flushes its cache and retries: ok",
        "PyTorch raises its own error and goes on: ok",
        "a neighbour gets the memory after empty_cache: ok",
    ]
    assert done.returncode == 0
    (events,) = traces_in(tmp_path)
    assert of_kind(events, "oom")
    assert done.stderr.count("mempool:") == 1, "a healthy program gets no report"


def test_ledger_gives_99_percent_of_the_drivers_figure_an_owner_on_ddp(tmp_path):
    query = ["nvidia-smi", "--query-compute-apps=used_memory", "--format=csv,noheader,nounits"]
    output = run_on_gpu(torchrun("torch_ddp.py", *query), tmp_path).stdout
    driver_bytes = int(re.search(r"^\d+$", output, re.MULTILINE)[0]) * MIB

    stats = mempool_json("stats", cwd=tmp_path, sim=False)
    (ledger,) = (
        account["ledger_at_end"]
        for process in stats["processes"]
        for account in process["memory"]
        if account["mem"] == "device" and account["live"]["allocs"]
    )
    print(f"the driver's figure: {driver_bytes}\n{ledger}")
    shares = ledger["shares"]
    assert all(shares[share] > 0 for share in ("tensors", "nccl", "context"))
    assert sum(shares.values()) == pytest.approx(driver_bytes, rel=0.01)
