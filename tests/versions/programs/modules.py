"""Programs whose traces test_labels.py reads. Every tensor that matters has a shape of its own."""

import base64
import contextlib
import ctypes
import functools
import gc
import hashlib
import os
import threading
import types
import weakref

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

empty = functools.partial(torch.empty, device="cuda")
ROWS = 1024


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.up = nn.Linear(512, width, bias=False)
        self.down = nn.Linear(width, 512, bias=False)

    def forward(self, x):
        hidden = self.up(x).sin()  # hidden
        return self.down(hidden)


class Net(nn.Module):
    def __init__(self, widths=(600, 700, 800)):
        super().__init__()
        self.layers = nn.ModuleList(map(Block, widths))

    def forward(self, x, run=lambda layer, x: layer(x)):
        for layer in self.layers:
            x = run(layer, x)
        return x


def batch(rows=ROWS):
    return empty(rows, 512, requires_grad=True)


def training():
    Net().cuda()(batch()).sum().backward()


def failing_backward():
    """The backward pass of an index sorts with CUB, which may find no kernel here."""
    with contextlib.suppress(RuntimeError):
        batch()[empty(5, dtype=torch.int64)].sum().backward()
    training()


def wrapped_late():
    net = Net().cuda()
    nn.Sequential(net)(batch()).sum().backward()


def shapes():
    empty(3, 7, 1 << 15, dtype=torch.bfloat16)
    torch.empty_strided((7, 1 << 16), (1, 7), dtype=torch.int64, device="cuda")
    empty(0, dtype=torch.int32).resize_(9, 1 << 15)
    empty(2, dtype=torch.int16).resize_(11, 1 << 16)
    empty(13, 1 << 15) + 1
    empty(255, 1024)  # small
    empty(1, dtype=torch.uint8).untyped_storage().resize_(5 << 20)


def dtypes():
    kinds = {each for each in vars(torch).values() if isinstance(each, torch.dtype)}
    names = sorted(str(each).removeprefix("torch.") for each in kinds)
    for number, name in enumerate((name for name in names if name[0] != "q"), 1):
        empty(number, 1 << 20, dtype=getattr(torch, name))
        print(name)


def checkpointed():
    net = Net().cuda()
    for rows, reentrant in (1025, True), (1026, False):
        net(batch(rows), functools.partial(checkpoint, use_reentrant=reentrant)).sum().backward()


class Fill(nn.Module):
    def forward(self, rows):
        return empty(rows, 1024)


class Odd(nn.Module):
    def __init__(self):
        super().__init__()
        self.steps = nn.Sequential(Fill(), Fill())
        self.shared = self.steps[0]
        self.steps.add_module("owner", self)

    def __getattribute__(self, name):
        assert name != "_modules" or not torch.cuda.is_initialized() or IS_CHANGING
        return super().__getattribute__(name)

    def generate(self, call):
        return call()


IS_CHANGING = True


def odd_trees():
    global IS_CHANGING
    odd, other = Odd(), Odd()
    first, second, theirs = odd.shared, odd.steps[1], other.steps[1]
    empty(1)
    IS_CHANGING = False
    odd.generate(lambda: first(300))
    odd.generate(lambda: nn.Sequential(second)(301))
    odd.generate(lambda: Fill()(302))
    other.generate(lambda: theirs(303))
    IS_CHANGING = True
    odd.late = late = Fill()
    late(304)
    odd.generate(lambda: late(305))
    wrapper = nn.DataParallel(nn.Sequential(Fill()), device_ids=[0])
    wrapper(306)


def short_lives():
    """Python reuses the addresses of dead modules."""
    empty(1)
    gc.disable()
    for i in range(40):
        holder = nn.Sequential()
        holder.add_module(f"child{i}", Fill())
        holder(300 + i)
        alive = weakref.ref(holder), weakref.ref(holder[0])
        del holder
        assert [each() for each in alive] == [None, None]
    assert not gc.isenabled()


def threads():
    empty(1)

    def work(width):
        net = type(f"Net{width}", (Net,), {})([width]).cuda()
        for _ in range(5):
            net(batch()).sum().backward()

    workers = [threading.Thread(target=work, args=[width]) for width in (600, 700, 800)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()


def varying():
    fill = nn.Sequential(Fill())
    empty(1)
    for i in range(3000):
        fill(300 + i * 7919 % 3001)


def unknown_module_call():
    """As if a release had stopped asking the JIT."""
    torch._C._get_tracing_state = torch._C._is_tracing = lambda: None
    empty(1)
    code = "\n".join(f"fill({300 + i})" for i in range(10))
    exec(code, {"fill": nn.Sequential(Fill())})


def compiled():
    """Dynamo is the real one. Inductor needs a GPU, so this backend writes code in its style."""
    torch.set_grad_enabled(False)
    net = Net().cuda()
    torch.compile(net, backend=backend())(batch())
    for layer in net.layers:
        layer.up.weight.data = empty(600, 512)
        layer.down.weight.data = empty(512, 600)
        layer.up.out_features = layer.down.in_features = 600
    for i, layer in enumerate(net.layers):
        net.layers[i] = torch.compile(layer, backend=backend())
    net(batch(2 * ROWS))


def compiled_training():
    """The last layer's `up` is frozen. Then one graph serves two layers."""
    net = Net().cuda()
    net.layers[2].up.requires_grad_(False)
    torch.compile(net, backend=backend())(batch()).sum().backward()
    net = Net([900] * 2).cuda()
    for i, layer in enumerate(net.layers):
        net.layers[i] = torch.compile(layer, backend=backend())
    net(batch()).sum().backward()


def compiled_with_a_tied_weight():
    sizes = [(512, 600), (600, 512), (512, 600)]
    net = nn.Sequential(*(nn.Linear(*each, bias=False) for each in sizes), nn.Tanh()).cuda()
    net[2].weight = net[0].weight
    torch.compile(net, backend=backend())(batch()).sum().backward()


def compiled_under_ddp(**options):
    """Dynamo cuts the graph into pieces with the same names, and here mostly the same code."""
    from torch.testing._internal.distributed.fake_pg import FakeStore

    torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=1)
    nn.parallel.distributed._verify_param_shape_across_processes = lambda *_: None
    net = nn.parallel.DistributedDataParallel(Net([600] * 4).cuda(), bucket_cap_mb=2)
    with torch.no_grad():
        torch.compile(net, backend=backend(**options))(batch())


def compiled_while_kernels_load():
    compiled_under_ddp(loads_kernels=True)


@functools.cache
def backend(**options):
    from torch._dynamo.backends.common import aot_autograd

    return aot_autograd(fw_compiler=functools.partial(write_like_inductor, **options))


def take_device_memory():
    assert ctypes.CDLL(None).cuMemAlloc_v2(ctypes.byref(ctypes.c_uint64()), 4096) == 0


def import_generated(code, **scope):
    digest = base64.b32encode(hashlib.sha256(code.encode()).digest()).decode().lower()
    path = f"{os.getcwd()}/c{digest[:51]}.py"
    with open(path, "w") as file:
        file.write(code)
    exec(compile(code, path, "exec"), scope)
    return scope["call"]


# With a warm cache, Inductor imports the backward graph's code together with the forward one's.
OTHER_CODE = """load_kernels()
def call(_):
    # Topologically Sorted Source Nodes: [permute_11, mm_1], Original ATen: [aten.t, aten.mm]
    buf0 = load_kernels()
"""


def write_like_inductor(graph, _, loads_kernels=False):
    lines, names = ["load_kernels()", "def call(args):"], {}
    for node in graph.graph.nodes:
        operator = str(node.target).removeprefix("aten.").removesuffix(".default")
        if node.op == "placeholder":
            names[node] = f"args[{len(names)}]"
        elif operator == "t":
            names[node] = f"transpose({names[node.args[0]]})"
        elif node.op == "call_function":
            source = node.meta.get("from_node", [node])[0]
            source = source[0] if isinstance(source, tuple) else source.name
            names[node] = name = f"buf{len(lines) // 3}"
            sizes = tuple(node.meta["val"].shape)
            lines += [
                f"    {name} = empty_strided_cuda({sizes}, ({sizes[1]}, 1))",
                f"    # Topologically Sorted Source Nodes: [{source}], "
                f"Original ATen: [aten.{operator}]",
                f"    extern_kernels.mm({names[node.args[0]]}, out={name})"
                if operator == "mm"
                else f"    kernel({name})",
            ]
    results = ", ".join(names.get(each, "None") for each in node.args[0])
    code = "\n".join([*lines, f"    return ({results}, )"])
    allocate = functools.partial(torch.empty_strided, device="cuda")
    load = take_device_memory if loads_kernels else tuple
    import_generated(OTHER_CODE, load_kernels=load)(None)  # as when a candidate is benchmarked
    scope = {"empty_strided_cuda": allocate, "kernel": id, "transpose": torch.t}
    scope["extern_kernels"] = types.SimpleNamespace(mm=lambda _, out: None)
    call = import_generated(code, load_kernels=load, **scope)
    call._boxed_call = True
    return call
