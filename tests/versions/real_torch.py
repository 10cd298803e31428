"""One release of PyTorch, whole, with stubs for NVIDIA's libraries and the simulated driver."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
from harness import SHIM, SIM, environment, run
from origins import TRACE
from versions import stubs, wheels

HERE = Path(__file__).parent
PYTHON = wheels.FOLDER.parent / f"python{wheels.PYTHON_VERSION}/bin/python"


@dataclass
class Outcome:
    stdout: str
    stderr: str
    trace: Path


class RealTorch:
    def __init__(self, release, folder):
        self.minor = int(release.split(".")[1])
        self.wheel = wheels.fetch(release)
        self.libraries = self.wheel / "torch/lib"
        self.runtime = stubs.build(self.wheel, folder)
        self.errors = folder / "stderr"
        python_path = [self.wheel, wheels.FOLDER.parent / "torch-needs", HERE]
        python_path.append(HERE.parents[1] / "tools/python")
        self.settings = {
            "sim": False,
            "LD_LIBRARY_PATH": f"{folder}:{SIM}",
            "PYTHONPATH": ":".join(map(str, python_path)),
            "PYTHONWARNINGS": "ignore",
            "PYTHONDONTWRITEBYTECODE": "",
            "SIMGPU_SHARED": folder / "gpu",
            "SIMGPU_DEVICES": 2,
            "SIMGPU_DELAY": "200ms",
            "MEMPOOL_TRACE": TRACE,
            "MEMPOOL_LOG": "quiet",
        }

    def __enter__(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        command = [PYTHON, HERE / "programs/fork_server.py"]
        with self.errors.open("a") as errors:  # the shim writes only to the stderr it began with
            env = environment(**self.settings)
            self.server = subprocess.Popen(command, env=env, stderr=errors, **pipes)
        return self

    def __exit__(self, *_):
        self.server.communicate()

    def needs(self, minor, otherwise="not in PyTorch"):
        if self.minor < minor:
            pytest.skip(otherwise)

    def preloading(self, library):
        """The settings under which `library` takes the place of the wheel's own of that name."""
        return {
            "LD_PRELOAD": f"{SHIM} {library}",
            "LD_LIBRARY_PATH": f"{self.settings['LD_LIBRARY_PATH']}:{self.libraries}",
        }

    def call(self, program, function, folder, status=0, **variables):
        """Calls a function of programs/PROGRAM.py in a new process that has torch imported."""
        variables = {"MEMPOOL_TRACE": str(folder / TRACE)} | variables
        self.errors.write_text("")
        print(json.dumps([program, function, str(folder), variables]), file=self.server.stdin)
        self.server.stdin.flush()
        found = int(self.server.stdout.readline())
        stdout, stderr = (folder / "stdout").read_text(), self.errors.read_text()
        assert found == status, stdout + stderr
        return Outcome(stdout, stderr, folder / TRACE)

    def run(self, command, folder, **settings):
        """For what must be set before PyTorch is loaded."""
        return run(command, cwd=folder, timeout=300, **self.settings | settings)
