"""The portable build on glibc 2.28 itself, through that glibc's own loader."""

import json
import os
import re
from pathlib import Path

import pytest
from harness import BUILD, MEMPOOL, SHIM, SIM, run

SYSROOT = os.environ.get("OLD_SYSROOT")
pytestmark = pytest.mark.skipif(not SYSROOT, reason="`make test-glibc` runs these")


def run_on_old_glibc(*command, **settings):
    libraries = Path(SYSROOT, "lib64")
    loader = [libraries / "ld-2.28.so", "--library-path", f"{libraries}:{SIM}"]
    return run([*loader, *command], **settings)


def test_the_tag_admits_2_28():
    (wheel,) = BUILD.glob("dist/*.whl")
    assert int(re.findall(r"manylinux_2_(\d+)", wheel.name)[0]) <= 28


@pytest.mark.parametrize("preload", [SHIM, f"{BUILD / 'libmempool-host.so'}:{SHIM}"])
def test_a_job_is_pooled_traced_and_read(preload, tmp_path):
    run_on_old_glibc(BUILD / "examples/batches", cwd=tmp_path, LD_PRELOAD=preload)
    answer = run_on_old_glibc(MEMPOOL, "stats", "--json", cwd=tmp_path, shim=False)
    stats = json.loads(answer.stdout)
    assert stats["allocs"] > stats["driver_allocs"] > 0
