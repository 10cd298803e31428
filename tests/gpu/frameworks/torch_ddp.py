"""Given a command, runs it once trained, and then ends with all of its memory still in place."""

import os
import subprocess
import sys

import torch
from convnet import make_batches, make_convnet, train_and_print
from torch import distributed
from train import make_deterministic

make_deterministic()
distributed.init_process_group("nccl", device_id=torch.device("cuda", 0))
model = torch.nn.parallel.DistributedDataParallel(make_convnet())
train_and_print(model, make_batches([512] * 4))
torch.cuda.synchronize()

if command := sys.argv[1:]:
    subprocess.run(command, check=True, env=os.environ | {"LD_PRELOAD": ""})
    os._exit(0)
distributed.destroy_process_group()
