"""A real ipykernel, started from its kernelspec as Jupyter starts it, over Unix sockets."""

import contextlib
import os
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from harness import BUILD, ROOT, environment, run
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import KernelManager

PYTHON = ROOT / os.environ.get("DEPS", ".deps") / "notebook/bin/python"
PACKAGE = ROOT / "tools/python"
TIMEOUT_S = 300


def settings(folder, *python_path):
    """Nothing is read from the user's own folders, or written to them."""
    folders = ("JUPYTER_DATA_DIR", "JUPYTER_CONFIG_DIR", "IPYTHONDIR")
    return {name: folder / "home" for name in folders} | {
        "shim": False,
        "PYTHONPATH": os.pathsep.join(map(str, [PACKAGE, *python_path])),
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONPYCACHEPREFIX": "",
    }


def register(folder, *flags, python_path=(), **more):
    variables = settings(folder, *python_path) | {"PATH": f"{BUILD}:{os.defpath}"} | more
    return run([PYTHON, "-m", "mempool.kernel", *flags], cwd=folder, **variables)


@dataclass
class Outputs:
    number: int = 0
    error: str | None = None  # the exception's class
    stdout: str = ""
    stderr: str = ""
    data: list = field(default_factory=list)  # displays and the result, by MIME type

    def add(self, message):
        content = message["content"]
        if message["msg_type"] == "stream":
            setattr(self, content["name"], getattr(self, content["name"]) + content["text"])
        elif "data" in content:
            self.data.append(content["data"])


@contextlib.contextmanager
def kernel(folder, name="mempool", **more):
    """Yields a function that runs a cell. The command is not on the kernel's PATH."""
    specs = KernelSpecManager(kernel_dirs=[str(folder / "home/kernels")])
    with tempfile.TemporaryDirectory(dir="/tmp") as sockets:  # a socket's path must be short
        manager = KernelManager(
            kernel_name=name,
            kernel_spec_manager=specs,
            transport="ipc",
            ip=f"{sockets}/kernel",
            connection_file=str(Path(sockets, "connection.json")),
        )
        variables = settings(folder) | {"PATH": os.defpath, "PYTHONPATH": ""} | more
        manager.start_kernel(cwd=folder, env=environment(**variables))
        client = manager.blocking_client()

        def run_cell(code):
            outputs = Outputs()
            reply = client.execute_interactive(
                code, timeout=TIMEOUT_S, output_hook=outputs.add, stop_on_error=False
            )["content"]
            outputs.number, outputs.error = reply["execution_count"], reply.get("ename")
            return outputs

        try:
            client.start_channels()
            client.wait_for_ready(TIMEOUT_S)
            yield run_cell
        finally:
            client.stop_channels()
            manager.shutdown_kernel(now=True)
