"""Imports PyTorch once, which is slow, and forks a process for each request on stdin. CUDA starts,
and the shim reads its options, only in the child."""

import importlib
import json
import os
import signal
import sys
import traceback

import torch  # noqa: F401

TIME_LIMIT_S = 120


def serve(program, function, folder, variables):
    signal.alarm(TIME_LIMIT_S)
    os.chdir(folder)
    os.environ.update(variables)
    os.dup2(os.open("stdout", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 1)
    try:
        getattr(importlib.import_module(f"programs.{program}"), function)()
    except BaseException:
        traceback.print_exc()
        return 1
    sys.stdout.flush()
    return 0


for request in sys.stdin:
    if os.fork() == 0:
        os._exit(serve(*json.loads(request)))
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
