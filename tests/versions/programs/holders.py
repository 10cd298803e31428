"""Ways to keep tensors alive. Each function sets one up and asks `mempool holders` about its own
process. The tests of other CPythons and of a real GPU run these too."""

import collections
import contextlib
import functools
import gc
import os
import subprocess
import sys
import threading
import types

import torch

MIB = 1 << 20
kept = []
sessions = {}


def tensor(mib=4, **options):
    return torch.empty(mib * MIB // 4, device="cuda", **options)


def search():
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    command = [os.environ["TEST_MEMPOOL"], "holders", str(os.getpid()), "--json", "--top", "32"]
    for _ in range(10):  # on a loaded machine, 2 s may not be enough
        output = subprocess.check_output(command, env=environment, text=True)
        if '"stopped": false' in output:
            break
    return output


def ask():
    print(search(), flush=True)


class Layer:
    def __init__(self):
        self.keys = tensor()


class Cache:
    __slots__ = ("layers",)

    def __init__(self):
        self.layers = [Layer(), Layer()]


def in_list():
    kept.extend(tensor() for _ in range(8))
    ask()


def in_dict():
    sessions.update({f"secret{user}": Cache() for user in range(4)})
    ask()


def in_attribute():
    kept.append(types.SimpleNamespace(history=collections.deque()))
    kept[0].history.extend(tensor() for _ in range(8))
    ask()


def in_attribute_named_by_data():
    kept.append(Layer())
    for user in range(8):
        setattr(kept[0], f"secret{user}", tensor())
    ask()


def make_hook():
    outputs = [tensor() for _ in range(8)]
    return lambda: outputs


def in_closure():
    kept.append(make_hook())
    ask()


@functools.lru_cache(maxsize=100)
def bounded(text):
    return tensor()


@functools.cache
def unbounded(text):
    return tensor()


def in_lru_cache(function=bounded):
    for user in range(8):
        function(f"secret{user}")
    ask()


def in_unbounded_cache():
    in_lru_cache(unbounded)


def fail():
    batch = tensor(32)  # noqa: F841
    raise ValueError("secret")


def in_traceback():
    try:
        fail()
    except ValueError as error:
        kept.append(error)
    ask()


def in_handled_exception():
    try:
        fail()
    except ValueError:
        ask()


def in_cycle():
    gc.disable()
    for _ in range(8):
        layer = Layer()
        layer.callback = layer.__init__
    del layer
    ask()
    assert gc.collect() > 0, "the search must leave garbage where it is"


def in_another_thread():
    def work():
        batches = [tensor() for _ in range(8)]  # noqa: F841
        ready.set()
        threading.Event().wait()

    ready = threading.Event()
    threading.Thread(target=work, daemon=True).start()
    ready.wait()
    ask()


def in_notebook_cell():
    source = "batches = [tensor() for _ in range(8)]; ask()"
    exec(compile(f"def work(): {source}\nwork()", "<ipython-input-4-9c2f>", "exec"), globals())


def stream():
    state = tensor(32)
    yield
    yield state


def in_generator():
    kept.append(stream())
    next(kept[0])
    ask()


def in_linked_list():
    head = None
    for step in range(8000):
        head = types.SimpleNamespace(earlier=head, value=None if step % 1000 else tensor())
    assert head.earlier.value is None
    kept.append(head)
    del head
    ask()


def in_view():
    kept.extend(tensor()[:256] for _ in range(8))
    ask()


def in_graph():
    weight, total = torch.empty(1, device="cuda", requires_grad=True), 0
    for _ in range(4):
        total = total + (weight * tensor()).exp().sum()
    kept.append(total)
    del total
    ask()


class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, weight):
        ctx.save_for_backward(tensor(32))
        return weight.clone()


def in_custom_function():
    kept.append(Scale.apply(torch.empty(1, device="cuda", requires_grad=True)).sum())
    ask()


def in_model_of_a_newer_release():
    torch.version.__version__ = "2.99.0"
    in_model()


def in_model():
    layers = [torch.nn.Linear(1024, 1024, bias=False, device="cuda") for _ in range(8)]
    kept.append(torch.nn.Sequential(*layers))
    for layer in layers:
        layer.weight.grad = torch.empty_like(layer.weight)
        sessions[layer.weight] = None  # as an optimizer's state, it is the shorter path
    ask()


class Traps:
    """Notes each call of the program's code on another thread than the main one."""

    def __init__(self):
        self.calls = []
        self.main = threading.get_ident()

    def __call__(self, name, function):
        def trap(*arguments, **options):
            if threading.get_ident() != self.main:
                self.calls.append(name)
            return function(*arguments, **options)

        return trap


def with_traps():
    trap = Traps()
    names = ["__getattribute__", "__repr__", "__eq__", "__hash__"]
    methods = {name: trap(name, getattr(object, name)) for name in names}
    methods |= {name: property(trap(name, int)) for name in ["__dict__", "__class__"]}
    methods |= {name: trap(name, int) for name in ["__len__", "__iter__", "items", "__getattr__"]}
    sly = type("Sly", (), methods)()
    sly.history = type("SlyDict", (dict,), methods)({type("Key", (), methods)(): tensor(32)})

    members = {name: property(trap(name, int)) for name in ["grad", "grad_fn", "_base", "numel"]}
    members["__torch_function__"] = classmethod(trap("__torch_function__", int))
    subclass = torch.Tensor._make_subclass(type("Subclass", (torch.Tensor,), members), tensor(1))
    dispatch = {"__torch_dispatch__": classmethod(trap("__torch_dispatch__", int))}
    wrapper = torch.Tensor._make_wrapper_subclass(
        type("Wrapper", (torch.Tensor,), dispatch),
        (MIB * MIB,),
        device="cuda",
        dispatch_sizes_strides_policy="sizes",
    )
    with torch.autograd.graph.saved_tensors_hooks(lambda _: None, trap("unpack", int)):
        loss = tensor(1, requires_grad=True).exp().sum()
    kept.extend([sly, subclass, wrapper, loss])

    watched = [sly, subclass, loss, kept]
    counts = [sys.getrefcount(each) for each in watched]
    before = torch.cuda.memory_allocated()
    ask()
    assert not trap.calls, trap.calls
    assert counts == [sys.getrefcount(each) for each in watched]
    assert gc.isenabled() and torch.cuda.memory_allocated() == before


def while_training():
    def replace(spare, set_=torch.Tensor.set_, detach_=torch.Tensor.detach_):
        detach_(set_(spare, torch.empty(256, device="cuda")).mul_(weight))

    def train():
        spare = torch.empty(256, device="cuda")
        while not done.is_set():
            replace(spare)
            hidden = weight
            for _ in range(20):
                hidden = (hidden * weight).relu_()
            hidden.sum().backward()
            weight.grad = None

    weight, done = torch.empty(256, device="cuda", requires_grad=True), threading.Event()
    trainer = threading.Thread(target=train)
    trainer.start()
    kept.extend(tensor() for _ in range(8))
    for _ in range(int(os.environ.get("TEST_SEARCHES", 3))):
        ask()
    assert trainer.is_alive()
    done.set()
    trainer.join()


def beside_a_call_that_goes_on(is_on_main_thread=False):
    """No function's name tells that the thread is in PyTorch, as with an indirect call of set_."""

    def search_and_release():
        while '"lacks_graphs": true' not in (output := search()):
            pass  # the other thread wasn't there yet
        print(output, flush=True)
        future.set_result(None)

    future = torch.futures.Future()
    wait = functools.partial(torch._C.Future.wait, future)
    here, there = (wait, search_and_release) if is_on_main_thread else (search_and_release, wait)
    kept.extend(tensor() for _ in range(8))
    other = threading.Thread(target=there)
    other.start()
    here()
    other.join()
    ask()


def beside_the_main_threads_call():
    beside_a_call_that_goes_on(is_on_main_thread=True)


def beside_the_engine():
    """Megatron starts the engine directly. The hook has come back from an operator of its own."""

    def hook(gradient):
        gradient.clone()
        ask()
        raise ValueError

    kept.extend(tensor() for _ in range(8))
    loss = torch.ones((), requires_grad=True).exp()
    loss.register_hook(hook)
    run = torch.autograd.Variable._execution_engine.run_backward
    with contextlib.suppress(ValueError):
        run((loss,), (torch.ones(()),), False, False, (), True, True)
    ask()


def attempt(mib):
    activations = tensor(32)  # noqa: F841
    tensor(mib)


def retry_in_handler():
    try:
        attempt(MIB)
    except RuntimeError:
        attempt(MIB)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
