"""Gets PyTorch's CUDA wheels from PyPI, and keeps what `import torch` and a C++ program need."""

import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from harness import ROOT

# The last patch of each minor release. A new one goes here first: see docs/testing.md.
RELEASES = [
    *("2.1.2", "2.2.2", "2.3.1", "2.4.1", "2.5.1", "2.6.0", "2.7.1", "2.8.0", "2.9.1"),
    *("2.10.0", "2.11.0", "2.12.1", "2.13.0", "2.14.1", "2.15.0", "2.16.0"),
]
# The oldest, the oldest whose allocator we replace, that of the GPU tests, and the newest.
USUAL = [RELEASES[0], "2.5.1", "2.11.0", RELEASES[-1]]
FOLDER = ROOT / os.environ.get("DEPS", ".deps") / "torch-wheels"
PYTHON_VERSION = "3.11"  # the one that every release has a wheel for

UNWANTED = ("torch/bin/", "torch/test/", "torch/share/", "torch/include/", "torchgen/packaged/")
WANTED = ("torch/bin/torch_shm_manager", "torch/include/c10/", "torch/include/torch/headeronly/")
KERNELS = ".nv_fatbin"


def is_wanted(name):
    return name.startswith(WANTED) or not name.startswith(UNWANTED)


def drop_kernels(library):
    """Makes a hole of the device code, which is most of the file and which nothing here runs."""
    sections = subprocess.check_output(["objdump", "-hw", library], text=True)
    for words in map(str.split, sections.splitlines()):
        if words[1:2] == [KERNELS]:
            size, offset = int(words[2], 16), int(words[5], 16)
            hole = ["--punch-hole", f"--offset={offset}", f"--length={size}"]
            subprocess.run(["fallocate", *hole, library], check=False)


def fetch(release):
    """The folder that has the release's `torch` package."""
    folder = FOLDER / release / "site-packages"  # by that name the shim tells it from user code
    if folder.exists():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
        download = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "--no-cache-dir"]
        tags = [f"--python-version={PYTHON_VERSION}", "--only-binary=:all:"]
        tags += [f"--platform=manylinux{tag}_x86_64" for tag in ("1", "_2_28")]
        subprocess.run([*download, *tags, "-d", scratch, f"torch=={release}"], check=True)
        (wheel,) = Path(scratch).glob("*.whl")
        unpacked = Path(scratch, "unpacked")
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(unpacked, filter(is_wanted, archive.namelist()))
        drop_kernels(unpacked / "torch/lib/libtorch_cuda.so")
        shutil.move(unpacked, folder)
    return folder
