"""Training jobs for test_categories.py. Each prints what PyTorch itself has in each category."""

import json
import os
import subprocess

import torch
from torch import nn

WIDTH, LAYERS = 1000, 6


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.gains = nn.Parameter(torch.empty(300, WIDTH, device="cuda"))
        self.layers = nn.ModuleList(nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(LAYERS))

    def forward(self, x, fail_at=None):
        for number, layer in enumerate(self.layers):
            if number == fail_at:
                x.new_empty(1 << 40)
            x = layer(x).sin()
        return x.sum() + self.gains.sum()


class RowMeans(torch.optim.Optimizer):
    """Like Adafactor's, its state is small tensors, which it makes in its step."""

    def __init__(self, parameters):
        super().__init__(parameters, {})

    def step(self):
        for each in self.param_groups[0]["params"]:
            if not self.state[each]:
                self.state[each] = {"rows": each.new_empty(len(each)), "rms": each.new_empty(())}


def batch():
    return torch.empty(512, WIDTH, device="cuda")


def train(make_optimizer):
    net = Net().cuda()
    optimizer = make_optimizer(net.parameters())
    for _ in range(3):
        optimizer.zero_grad()
        net(batch()).backward()
        optimizer.step()
    state = [each for group in optimizer.state.values() for each in group.values() if each.is_cuda]
    groups = dict(
        parameters=net.parameters(),
        gradients=[each.grad for each in net.parameters()],
        optimizer_state=state,
    )
    print(json.dumps({name: sum(each.nbytes for each in group) for name, group in groups.items()}))
    return net, optimizer


def small_state():
    train(RowMeans)


def failure():
    net, _optimizer = train(torch.optim.Adam)
    net(batch(), fail_at=4)


def watched():
    """Between two steps, it asks `mempool top` about itself."""
    kept = train(torch.optim.Adam)
    command = [os.environ["TEST_MEMPOOL"], "top", "--json", "--timeout=60s", str(os.getpid())]
    print(torch.cuda.memory_allocated(), torch.cuda.memory_reserved(), flush=True)
    subprocess.run(command, check=True)
    del kept
