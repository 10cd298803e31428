"""A second process changes our tensors in place, through CUDA IPC."""

import torch
from digest import print_digest

SIZES = [1000, 5_000_000, 1000, 5_000_000]


def add_one(pipe):
    for _ in SIZES:
        tensor = pipe.recv()
        tensor += 1
        torch.cuda.synchronize()
        del tensor
        pipe.send("done")


if __name__ == "__main__":
    spawn = torch.multiprocessing.get_context("spawn")
    ours, theirs = spawn.Pipe()
    helper = spawn.Process(target=add_one, args=(theirs,), daemon=True)
    helper.start()
    theirs.close()
    for turn, size in enumerate(SIZES):
        tensor = torch.arange(size, device="cuda") + turn
        ours.send(tensor)
        ours.recv()
        assert torch.equal(tensor.cpu(), torch.arange(size) + turn + 1)
        print_digest("shared", tensor.numpy(force=True))
        # So that the next tensor is a new block, likely at an address that was exported before.
        del tensor
        torch.cuda.ipc_collect()
        torch.cuda.empty_cache()
    helper.join()
    assert helper.exitcode == 0
