"""Registers a Jupyter kernel that runs this Python under mempool, with %%mempool loaded."""

import argparse
import json
import os
import site
import subprocess
import sys
import tempfile
from pathlib import Path

from mempool._command import find_command


def parse_arguments() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(
        prog="python -m mempool.kernel",
        description=__doc__,
        epilog="Other flags are those of `mempool run`, such as --trace-limit 1G.",
        allow_abbrev=False,
    )
    parser.add_argument("--name", default="mempool", help="replaces any kernel of that name")
    parser.add_argument("--display-name", help="in Jupyter's menus")
    parser.add_argument(
        "--sys-prefix", action="store_true", help="install in this environment, not for this user"
    )
    return parser.parse_known_args()


def module_search_path() -> dict[str, str]:
    """What the kernel needs in order to import this package, if pip didn't install it."""
    home = str(Path(__file__).absolute().parents[1])
    if home in (*site.getsitepackages(), site.getusersitepackages()):
        return {}
    folders = [home, *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    return {"PYTHONPATH": os.pathsep.join(dict.fromkeys(map(os.path.abspath, folders)))}


def main() -> None:
    arguments, flags = parse_arguments()
    try:
        from ipykernel.kernelspec import write_kernel_spec
        from jupyter_client.kernelspec import KernelSpecManager
    except ImportError:
        sys.exit(
            f"mempool: this Python has no ipykernel; {sys.executable} -m pip install ipykernel"
        )
    command = find_command()
    if not command:
        sys.exit("mempool: the mempool command is not on the PATH; add its folder, and try again")
    launcher = [command, "run", *flags]
    # Jupyter would show a bad flag only as a kernel that keeps dying.
    with tempfile.TemporaryDirectory() as scratch:
        trial = subprocess.run([*launcher, sys.executable, "-c", ""], cwd=scratch, check=False)
        if trial.returncode:
            sys.exit(trial.returncode)
        folder = Path(write_kernel_spec(Path(scratch, "kernel")))
        spec = json.loads((folder / "kernel.json").read_text())
        spec["argv"] = [*launcher, *spec["argv"], "--ext=mempool"]
        spec["display_name"] = arguments.display_name or f"Python 3 ({arguments.name})"
        spec["env"] = module_search_path()
        (folder / "kernel.json").write_text(json.dumps(spec, indent=1))
        try:
            installed = KernelSpecManager().install_kernel_spec(
                str(folder),
                arguments.name,
                user=not arguments.sys_prefix,
                prefix=sys.prefix if arguments.sys_prefix else None,
            )
        except (OSError, ValueError) as error:
            sys.exit(f"mempool: can't install the kernel: {error}")
    print(f'Installed in {installed}. In Jupyter, choose the kernel "{spec["display_name"]}".')


if __name__ == "__main__":
    main()
