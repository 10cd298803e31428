"""Where the built programs are, and how the tests run them."""

import json
import os
import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("TEST_BUILD_DIR", ROOT / "build"))
SHIM = BUILD / "libmempool.so"
MEMPOOL = BUILD / "mempool"
SIM = BUILD / "sim"
SANITIZED = SHIM.exists() and b"san_init" in SHIM.read_bytes()
# It must be loaded first, also in programs that were built without it.
SANITIZER_RUNTIME = SANITIZED and re.findall(
    r"lib[at]san\S* => (\S+)", subprocess.check_output(["ldd", SHIM], text=True)
)
UNDER_TSAN = "libtsan" in str(SANITIZER_RUNTIME)


def environment(*, shim=True, sim=True, **variables):
    """The caller's environment without its own mempool settings, plus `variables`."""
    env = {k: v for k, v in os.environ.items() if not k.startswith(("MEMPOOL_", "SIMGPU_"))}
    if shim:
        env["LD_PRELOAD"] = str(SHIM)
    if sim:
        env["LD_LIBRARY_PATH"] = os.pathsep.join(
            filter(None, [str(SIM), env.get("LD_LIBRARY_PATH")])
        )
    if sim and UNDER_TSAN:
        # It leaves a program 1.5 TiB of addresses, and an arena reserves up to 12 times its device.
        env["SIMGPU_MEMORY"] = "12G"
    env |= {name: str(value) for name, value in variables.items()}
    if SANITIZER_RUNTIME:
        env["LD_PRELOAD"] = " ".join([*SANITIZER_RUNTIME, env.get("LD_PRELOAD", "")])
    return env


def run(command, *, cwd=None, status=0, input=None, timeout=60, **settings):
    """Runs `command` in `environment(**settings)` and checks its status, unless that is None."""
    done = subprocess.run(
        [str(word) for word in command],
        cwd=cwd,
        env=environment(**settings),
        input=input,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=timeout,
    )
    assert status in (None, done.returncode), (
        f"status {done.returncode}\n{done.stdout}{done.stderr}"
    )
    return done


def mempool(*arguments, **settings):
    return run([MEMPOOL, *arguments], shim=False, **settings)


def mempool_json(*arguments, **settings):
    return json.loads(mempool(*arguments, "--json", **settings).stdout)


def read_events(path, *kinds):
    """The lines of a trace file, or of the only trace under a folder; only `kinds` if given."""
    path = Path(path)
    if path.is_dir():
        (path,) = path.rglob("*.jsonl")
    events = [json.loads(line) for line in path.read_text().splitlines()]
    return [event for event in events if not kinds or event["ev"] in kinds]
