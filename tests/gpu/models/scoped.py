"""scoped.py JOB BATCH: runs one of jobs.py with each module's forward pass in a scope that is named
by its path. PyTorch's own hooks open them, so they are the truth for tensors' labels."""

import sys

import jobs
import mempool
import torch
from torch.nn.modules import module as hooks

paths, scopes = {}, []


def watch(model):
    paths.update({module: "module " + path for path, module in model.named_modules()})
    return model


def enter(module, _):
    scopes.append(mempool.scope(paths.get(module, "unlisted")))
    scopes[-1].__enter__()


def leave(*_):
    scopes.pop().__exit__(None, None, None)


hooks.register_module_forward_pre_hook(enter)
hooks.register_module_forward_hook(leave, always_call=True)
torch.manual_seed(0)
getattr(jobs, sys.argv[1])(int(sys.argv[2]), watch)
