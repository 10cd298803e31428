"""Collectives beside another thread that keeps leaving a cache to age."""

import threading
import time

import torch
from digest import print_digest
from neighbour import allocate, free
from torch import distributed

ROUNDS = 240


def churn(stop):
    torch.cuda.synchronize()  # gives the thread its context
    while not stop.wait(0.05):
        for _ in range(4):
            for block in [allocate(8 << 20) for _ in range(16)]:
                free(block)


distributed.init_process_group("nccl", device_id=torch.device("cuda", 0))
sent, received = torch.ones(1 << 24, device="cuda"), torch.zeros(1 << 24, device="cuda")
stop = threading.Event()
thread = threading.Thread(target=churn, args=(stop,))
thread.start()
for _ in range(ROUNDS):
    distributed.all_to_all_single(received, sent)  # a kernel of NCCL's even with one rank
    sent += received % 7
    distributed.all_reduce(sent)
    time.sleep(0.005)
stop.set()
thread.join()
print_digest("sum", sent.numpy(force=True))
distributed.destroy_process_group()
