"""`mempool top` against the driver's own figure."""

import pytest
from live_jobs import MIB, STEADY, start_fixture  # noqa: F401

FREE_BYTES = (
    "left, total = ctypes.c_size_t(), ctypes.c_size_t(); "
    "assert cuda.cuMemGetInfo_v2(ctypes.byref(left), ctypes.byref(total)) == 0; "
    "open('free', 'w').write(str(left.value))"
)


@pytest.mark.exclusive
def test_the_total_is_what_the_process_takes_from_the_gpu(start, tmp_path):
    observer = start("", sim=False)

    def free_bytes():
        observer.do(FREE_BYTES)
        return int((tmp_path / "free").read_text())

    before = free_bytes()
    figures = start(STEADY, sim=False).figures()
    assert figures["in_use_bytes"] == 80 * MIB
    assert figures["process_bytes"] == pytest.approx(before - free_bytes(), abs=16 * MIB)
