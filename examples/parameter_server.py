"""Rank 0 keeps the parameters and the optimizer; the other ranks send it their gradients.

The last worker also evaluates, on one large batch, which `mempool stats` finds:

    mpirun -n 1 mempool run --role server python examples/parameter_server.py : \\
           -n 3 mempool run --role worker python examples/parameter_server.py
    mempool stats

It runs under torchrun too. Without a GPU, add --host to `mempool run`.
"""

import argparse
import os

import torch
from torch import distributed, nn
from torch.nn import functional
from torch.nn.utils import parameters_to_vector, vector_to_parameters

SERVER = 0
WIDTH = 512
BATCH = 64
EVALUATION_BATCH = 16384
LEARNING_RATE = 1e-3


def setting(torchrun_name: str, open_mpi_name: str) -> int:
    return int(os.environ.get(torchrun_name) or os.environ[open_mpi_name])


def join_group() -> None:
    os.environ.setdefault("MASTER_ADDR", "127.0.0.1")
    os.environ.setdefault("MASTER_PORT", "29500")
    distributed.init_process_group(
        "gloo",
        rank=setting("RANK", "OMPI_COMM_WORLD_RANK"),
        world_size=setting("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE"),
    )


def choose_device() -> torch.device:
    if not torch.cuda.is_available():
        return torch.device("cpu")
    local_rank = setting("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK")
    torch.cuda.set_device(local_rank % torch.cuda.device_count())
    return torch.device("cuda")


def loss_on(model: nn.Module, size: int, device: torch.device) -> torch.Tensor:
    """The task is to reverse a vector."""
    inputs = torch.randn(size, WIDTH, device=device)
    outputs = model(inputs)
    return functional.mse_loss(outputs, inputs.flip(1))


def serve(model: nn.Module, steps: int) -> None:
    weights = nn.Parameter(parameters_to_vector(model.parameters()).detach())
    optimizer = torch.optim.Adam([weights], LEARNING_RATE)
    for _ in range(steps):
        distributed.broadcast(weights.detach().cpu(), SERVER)
        gradient_sum = torch.zeros(weights.shape)
        distributed.reduce(gradient_sum, SERVER)
        weights.grad = gradient_sum.to(weights.device)
        optimizer.step()


def work(model: nn.Module, steps: int, device: torch.device) -> None:
    weights = parameters_to_vector(model.parameters()).detach().cpu()
    for _ in range(steps):
        distributed.broadcast(weights, SERVER)
        vector_to_parameters(weights.to(device), model.parameters())
        gradients = torch.autograd.grad(loss_on(model, BATCH, device), list(model.parameters()))
        distributed.reduce(parameters_to_vector(gradients).cpu(), SERVER)

    if distributed.get_rank() == distributed.get_world_size() - 1:
        print(f"loss after {steps} steps: {loss_on(model, EVALUATION_BATCH, device).item():.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=50)
    steps = parser.parse_args().steps

    join_group()
    device = choose_device()
    torch.manual_seed(distributed.get_rank())
    model = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH)).to(device)
    if distributed.get_rank() == SERVER:
        serve(model, steps)
    else:
        work(model, steps, device)
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
