"""Finds the `mempool` command, which a notebook's server may not have on its PATH."""

import os
import re
import shutil
import sysconfig
from pathlib import Path


def find_command() -> str | None:
    """The one beside the preloaded shim, or else this environment's, or else that on the PATH."""
    preloaded = map(Path, re.split("[: ]", os.environ.get("LD_PRELOAD", "")))
    homes = [path.parent for path in preloaded if path.is_absolute() and "libmempool" in path.name]
    folders = [str(folder) for home in homes for folder in (home, home.parent / "bin")]
    folders += [sysconfig.get_path("scripts"), sysconfig.get_path("scripts", "posix_user")]
    found = shutil.which("mempool", path=os.pathsep.join([*folders, *os.get_exec_path()]))
    return os.path.abspath(found) if found else None
