"""Four optimizers, each written with temporaries and then in place, with the same results.

    mempool run --trace before.jsonl python examples/optimizers.py adadelta
    mempool spikes before.jsonl
    mempool run --trace after.jsonl python examples/optimizers.py adadelta --in-place
    mempool diff before.jsonl after.jsonl

`spikes` names the update's lines and predicts the drop, and `diff` shows it. Without a GPU, add
--host to `mempool run`. The in-place updates use the gradient, which is spent, as their scratch.
"""

import argparse
import math

import torch
from torch import Tensor

RATE, RHO, BETA1, BETA2, EPSILON = 0.002, 0.9, 0.9, 0.999, 1e-6
INPUTS, OUTPUTS, BATCH, STEPS = 2048, 1024, 8, 12


def adadelta(weight: Tensor, grad: Tensor, squares: Tensor, deltas: Tensor, step: int) -> None:
    squares.copy_(RHO * squares + (1 - RHO) * grad * grad)
    delta = (deltas + EPSILON).sqrt() / (squares + EPSILON).sqrt() * grad
    deltas.copy_(RHO * deltas + (1 - RHO) * delta * delta)
    weight.copy_(weight - RATE * delta)


def adadelta_in_place(
    weight: Tensor, grad: Tensor, squares: Tensor, deltas: Tensor, step: int
) -> None:
    squares.mul_(RHO).addcmul_(grad, grad, value=1 - RHO)
    delta = grad.mul_(deltas.add_(EPSILON).sqrt_()).div_(squares.add_(EPSILON).sqrt_())
    squares.square_().sub_(EPSILON)
    deltas.square_().sub_(EPSILON).mul_(RHO).addcmul_(delta, delta, value=1 - RHO)
    weight.sub_(delta, alpha=RATE)


def adamax(weight: Tensor, grad: Tensor, mean: Tensor, norm: Tensor, step: int) -> None:
    mean.copy_(BETA1 * mean + (1 - BETA1) * grad)
    norm.copy_(torch.maximum(BETA2 * norm, grad.abs() + EPSILON))
    weight.copy_(weight - RATE / (1 - BETA1**step) * mean / norm)


def adamax_in_place(weight: Tensor, grad: Tensor, mean: Tensor, norm: Tensor, step: int) -> None:
    mean.lerp_(grad, 1 - BETA1)
    torch.maximum(norm.mul_(BETA2), grad.abs_().add_(EPSILON), out=norm)
    weight.addcdiv_(mean, norm, value=-RATE / (1 - BETA1**step))


def nadam(weight: Tensor, grad: Tensor, mean: Tensor, squares: Tensor, step: int) -> None:
    mean.copy_(BETA1 * mean + (1 - BETA1) * grad)
    squares.copy_(BETA2 * squares + (1 - BETA2) * grad * grad)
    ahead = (BETA1 * mean + (1 - BETA1) * grad) / (1 - BETA1**step)
    weight.copy_(weight - RATE * ahead / (squares / (1 - BETA2**step) + EPSILON).sqrt())


def nadam_in_place(weight: Tensor, grad: Tensor, mean: Tensor, squares: Tensor, step: int) -> None:
    mean.lerp_(grad, 1 - BETA1)
    squares.mul_(BETA2).addcmul_(grad, grad, value=1 - BETA2)
    ahead = grad.lerp_(mean, BETA1)
    squares.div_(1 - BETA2**step).add_(EPSILON).sqrt_()
    weight.addcdiv_(ahead, squares, value=-RATE / (1 - BETA1**step))
    squares.square_().sub_(EPSILON).mul_(1 - BETA2**step)


def sgld(weight: Tensor, grad: Tensor, step: int) -> None:
    noise = torch.randn_like(weight) * math.sqrt(RATE)
    weight.copy_(weight - RATE / 2 * grad + noise)


def sgld_in_place(weight: Tensor, grad: Tensor, step: int) -> None:
    weight.sub_(grad, alpha=RATE / 2)
    weight.add_(grad.normal_(), alpha=math.sqrt(RATE))


STATES = {"adadelta": 2, "adamax": 2, "nadam": 2, "sgld": 0}


def main() -> None:
    parser = argparse.ArgumentParser(description="Fits a linear model with one of four optimizers.")
    parser.add_argument("optimizer", choices=STATES)
    parser.add_argument("--in-place", action="store_true", help="update without temporaries")
    args = parser.parse_args()
    update = globals()[args.optimizer + ("_in_place" if args.in_place else "")]

    torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
    torch.manual_seed(0)
    inputs, targets = torch.randn(BATCH, INPUTS), torch.randn(BATCH, OUTPUTS)
    weight = torch.zeros(INPUTS, OUTPUTS, requires_grad=True)
    state = [torch.zeros_like(weight) for _ in range(STATES[args.optimizer])]
    for step in range(1, STEPS + 1):
        loss = torch.nn.functional.mse_loss(inputs @ weight, targets)
        loss.backward()  # type: ignore[no-untyped-call, unused-ignore]
        with torch.no_grad():
            update(weight, weight.grad, *state, step)
        weight.grad = None
    print(f"loss {loss.item():.6f}")


if __name__ == "__main__":
    main()
