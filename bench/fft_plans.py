"""Fills PyTorch's cache of cuFFT plans, each a few lasting blocks made among temporary ones, and
prints the bytes in use on the GPU as NVML counts them. It must be the GPU's only process."""

import random

import pynvml
import torch

if __name__ == "__main__":
    for length in random.Random(0).sample(range(50_000, 110_000), 200):
        torch.fft.rfft(torch.ones(length, device="cuda"))
    pynvml.nvmlInit()
    processes = pynvml.nvmlDeviceGetComputeRunningProcesses(pynvml.nvmlDeviceGetHandleByIndex(0))
    print(sum(process.usedGpuMemory for process in processes))
