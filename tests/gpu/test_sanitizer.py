"""The pool doesn't hide bugs from compute-sanitizer, with no option set."""

import shutil

import pytest
from on_gpu import PROGRAMS, run_on_gpu

pytestmark = pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="needs the tool")


@pytest.mark.parametrize(("bug", "errors"), [("none", 0), ("overflow", 1), ("use-after-free", 1)])
def test_compute_sanitizer_finds_what_was_planted(tmp_path, bug, errors):
    done = run_on_gpu(["compute-sanitizer", PROGRAMS / "planted_bug", bug], tmp_path, status=None)
    if "Device not supported" in done.stdout:
        pytest.skip("compute-sanitizer doesn't work on this machine")
    assert done.stdout.count("Invalid __global__ write") == errors
    assert ("ERROR SUMMARY: 0 errors" in done.stdout) == (errors == 0)
