"""The real driver's own memory is told apart by kind, and adds up to what NVML reports."""

import pytest
from harness import mempool_json
from on_gpu import python, run_on_gpu

MIB = 2**20
ANY = float("inf")


@pytest.mark.exclusive  # the driver tells only the whole device's free memory
@pytest.mark.parametrize(
    "case, expected_mib",
    [
        ("streams", {"streams": (20, 100), "driver_reuse": (20, 100)}),
        ("graphs", {"graphs": (8, ANY)}),
        ("modules", {"modules": (128, 136)}),
        ("local_memory", {"local_memory": (64, ANY)}),
    ],
)
def test_each_kind_has_what_is_not_destroyed(tmp_path, case, expected_mib):
    run_on_gpu(python("driver_objects.py", case), tmp_path)
    stats = mempool_json("stats", cwd=tmp_path, sim=False)
    ledger = stats["processes"][0]["memory"][0]["ledger_at_end"]
    print(ledger)
    shares = {name: size / MIB for name, size in ledger["shares"].items() if name != "context"}
    for name, (least, most) in expected_mib.items():
        assert least <= shares.pop(name) <= most
    assert sum(shares.values()) + abs(ledger["remainder_bytes"]) / MIB <= 8
