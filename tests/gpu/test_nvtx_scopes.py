"""A program's NVTX ranges become scopes, and still reach Nsight Systems."""

import shutil
import sqlite3
import sys

import pytest
from harness import MEMPOOL
from on_gpu import run_on_gpu
from origins import PROGRAMS, TRACE, by_size

NAMES = "SELECT coalesce(text, value) FROM NVTX_EVENTS LEFT JOIN StringIds ON textId = id"
RUN = [MEMPOOL, "run", "--nvtx-scopes", "--trace", TRACE]


@pytest.mark.skipif(not shutil.which("nsys"), reason="nsys is not on PATH")
def test_ranges_are_in_both_the_trace_and_the_profile(tmp_path):
    nsys = ["nsys", "profile", "--trace=nvtx", "--sample=none", "--cpuctxsw=none"]
    command = [*nsys, "--export=sqlite", "--output=report", *RUN, PROGRAMS / "ranges"]
    run_on_gpu(command, tmp_path, shim=False)
    assert by_size(tmp_path / TRACE)[4].scope == ["epoch", "registered"]
    names = {name for (name,) in sqlite3.connect(tmp_path / "report.sqlite").execute(NAMES)}
    assert names >= {"epoch", "described", "registered", "alloc"}


def test_pytorchs_ranges_name_its_tensors(tmp_path):
    source = "import torch\nwith torch.cuda.nvtx.range('load'): torch.empty(256, device='cuda')"
    run_on_gpu([*RUN, sys.executable, "-c", source], tmp_path, shim=False)
    assert by_size(tmp_path / TRACE, "tensor_alloc")[1024].scope == ["load"]
