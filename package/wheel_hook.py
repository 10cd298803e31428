"""Has make build the command and the libraries, and puts them in the wheel."""

import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

HEADERS_IN_PACKAGES = "nvidia/cu13"


class MakeHook(BuildHookInterface):  # type: ignore[type-arg, unused-ignore]
    def dependencies(self) -> list[str]:
        """NVIDIA's header packages, unless the machine has the headers."""
        if subprocess.run("scripts/cuda-includes", cwd=self.root, capture_output=True).stdout:
            return []
        rows = map(str.split, Path(self.root, "scripts/packages").read_text().splitlines())
        return [row[2] for row in rows if row[:2] == ["build", "pip:cuda"]]

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.folder = tempfile.TemporaryDirectory()
        tree = Path(self.folder.name)
        self.make("wheel-tree", f"DESTDIR={tree}")
        build_data["shared_scripts"] = {str(tree / "bin"): ""}
        build_data["shared_data"] = {
            str(folder): folder.name for folder in tree.iterdir() if folder.name != "bin"
        }
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-linux_{platform.machine()}"  # nothing links to Python

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.folder.cleanup()

    def make(self, *arguments: str) -> None:
        command = ["make", "-s", *arguments]
        if "--jobserver" not in os.environ.get("MAKEFLAGS", ""):  # else it shares our caller's jobs
            command.append(f"-j{len(os.sched_getaffinity(0))}")
        settings = dict(os.environ)
        homes = (Path(folder, HEADERS_IN_PACKAGES) for folder in sys.path)
        home = next((home for home in homes if (home / "include/cuda.h").exists()), None)
        if home and self.dependencies():
            settings["CUDA_HOME"] = str(home)
        if subprocess.run(command, cwd=self.root, env=settings, close_fds=False).returncode != 0:
            sys.exit("mempool: make failed; docs/install.md lists what the build needs")
