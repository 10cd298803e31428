import torch
from digest import print_digest
from torch._dynamo.utils import counters
from train import make_deterministic

make_deterministic()
weights = torch.randn(256, 256, device="cuda", requires_grad=True)


@torch.compile(mode="reduce-overhead")
def layer(x, weights):
    return torch.tanh(x @ weights / 16) * x


# The first step warms up, the second is captured, and the rest replay.
for _ in range(5):
    torch.compiler.cudagraph_mark_step_begin()
    layer(torch.randn(512, 256, device="cuda"), weights).square().mean().backward()
    with torch.no_grad():
        weights -= weights.grad
    weights.grad = None
    print_digest("weights", weights.numpy(force=True))

assert counters["inductor"]["cudagraph_skips"] == 0
assert any(tuple(s["segment_pool_id"]) != (0, 0) for s in torch.cuda.memory_snapshot())
