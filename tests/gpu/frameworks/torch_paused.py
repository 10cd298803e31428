"""torch_paused.py WORK MEMPOOL PAUSES: repeats an episode while `mempool pause` and `resume` are
run on this process at random moments. Every episode must give what the first, unpaused one gave."""

import hashlib
import os
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":16:8"  # small, since each stream of each thread has one

import torch

WIDTH = 256
torch.manual_seed(0)


def digest(tensor):
    return hashlib.sha256(str(tensor.detach().cpu().flatten()[::97].tolist()).encode()).hexdigest()


def make_model():
    layers = [torch.nn.Linear(WIDTH, WIDTH), torch.nn.GELU(), torch.nn.Linear(WIDTH, WIDTH)]
    return torch.nn.Sequential(*layers).cuda()


def copies():
    """Its results need no kernel, so they hold on the simulated driver too."""
    batch = torch.rand(1 << 20)
    first, last = batch.cuda(), torch.empty_like(batch, device="cuda")
    weights = torch.empty(WIDTH, WIDTH, device="cuda", requires_grad=True)

    def episode():
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            last.copy_(first.clone())
        for _ in range(5):
            (weights @ weights).sum().backward()
            last.copy_(torch.zeros_like(batch))
            graph.replay()
            assert torch.equal(last.clone().cpu(), batch)
        return digest(last)

    return episode


def training():
    model, batch = make_model(), torch.rand(64, WIDTH).cuda()
    initial = {name: value.clone() for name, value in model.state_dict().items()}
    compiled = torch.compile(model, mode="reduce-overhead")

    def episode():
        model.load_state_dict(initial)
        optimizer = torch.optim.Adam(model.parameters())
        for _ in range(20):
            torch.compiler.cudagraph_mark_step_begin()
            compiled(batch).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
        return digest(model[0].weight)

    return episode


def server():
    model, clients = make_model(), ThreadPoolExecutor(4)
    requests = [torch.rand(1 + 37 * i, WIDTH) for i in range(32)]

    def answer(request):
        with torch.no_grad(), torch.cuda.stream(torch.cuda.Stream()):
            return digest(model(request.cuda()))

    return lambda: list(clients.map(answer, requests))


def main(work, mempool, pauses):
    episode = globals()[work]()
    expected = episode()
    delays = random.Random(0)
    # After a failure the job must go on, or it could not report it.
    script = """trap '"$0" resume --force $1 >/dev/null' EXIT\n""" + "".join(
        f'sleep {delays.random() / 20:.3f}; "$0" pause {"--keep-context" * (number % 5 > 0)} $1\n'
        '"$0" resume $1\n'
        for number in range(int(pauses))
    )
    command = ["sh", "-ec", script, mempool, str(os.getpid())]
    with subprocess.Popen(command, env=os.environ | {"LD_PRELOAD": ""}) as pauser:
        while pauser.poll() is None:
            assert episode() == expected
    assert pauser.returncode == 0
    assert episode() == expected


main(*sys.argv[1:])
