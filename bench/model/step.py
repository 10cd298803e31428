"""step.py SWITCH STEPS WIDTH LAYERS BATCH LENGTH: trains the model of examples/train.py, with
callgrind counting only the last STEPS steps. SWITCH is the library that turns it on and off."""

import ctypes
import os
import sys
import time

import torch
import train

WARM_UP_STEPS = 4
WRITER_DELAY_SECONDS = 2  # the writer thread is slow under callgrind


def main() -> None:
    switch = ctypes.CDLL(sys.argv[1])
    steps, width, layers, size, length = map(int, sys.argv[2:])
    # These need the real cuDNN, or a real device's properties.
    torch.backends.cuda.enable_mem_efficient_sdp(False)
    torch.backends.cuda.enable_cudnn_sdp(False)
    with torch.device("cuda"):
        model, batch = train.Gpt(width, layers), train.make_batch(size, length)
    optimizer = torch.optim.AdamW(model.parameters())
    for step in range(WARM_UP_STEPS + steps):
        if step == WARM_UP_STEPS:
            time.sleep(WRITER_DELAY_SECONDS)
            switch.count_from_here()
        train.train_step(model, optimizer, batch)
    time.sleep(WRITER_DELAY_SECONDS)
    switch.count_until_here()
    os._exit(0)


if __name__ == "__main__":
    main()
