"""What concerns PyTorch and needs none. tests/versions has the tests on its real libraries."""

import pytest
from harness import mempool, read_events, run
from origins import PROGRAMS, PYTHON, TRACE, run_traced

ALLOCATE = """
import ctypes, driver
driver.use_device()
for _ in range(2):
    assert driver.cuda.cuMemAlloc_v2(ctypes.byref(ctypes.c_uint64()), ctypes.c_size_t(1)) == 0
"""


def test_trampolines_pass_on_arguments_and_results():
    assert run([PROGRAMS / "trampolines"], shim=False).stdout == "1234 1000 self7\n"


@pytest.mark.parametrize(
    ("linkage", "slot"), [("lazy", "writable"), ("now", "read-only"), ("no-plt", "read-only")]
)
def test_an_import_is_redirected_and_its_page_keeps_its_protection(linkage, slot):
    assert run([PROGRAMS / f"imports-{linkage}"], shim=False).stdout == f"{slot}\n"


def test_a_program_with_pytorch_linked_in_says_that_tensors_are_not_seen(tmp_path):
    (line,) = run_traced(
        [PROGRAMS / "static_torch"], tmp_path, MEMPOOL_LOG="quiet"
    ).stderr.splitlines()
    assert "PyTorch is linked statically" in line


def test_replacing_the_allocator_of_a_program_without_pytorch_says_so(tmp_path):
    settings = {"MEMPOOL_REPLACE_TORCH_ALLOCATOR": "on", "MEMPOOL_LOG": "quiet"}
    (line,) = run_traced([PYTHON, "-c", ALLOCATE], tmp_path, **settings).stderr.splitlines()
    assert "nothing is pooled" in line
    assert len(read_events(tmp_path / TRACE, "notice")) == 1


def test_replacing_the_allocator_with_another_pool_is_refused():
    done = mempool("run", "--replace-torch-allocator", "--pool", "fine", "true", status=2)
    assert "needs the arena, not MEMPOOL_POOL=fine" in done.stderr
