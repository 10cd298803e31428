"""What PyTorch users rely on, with the tensors on the arena and a limit of 2 GiB."""

import sys

import torch
from torch import cuda

MIB = 1 << 20
SLEEP_CYCLES = 400_000_000  # about 0.2 s


def mib(count):
    return torch.empty(count * MIB, dtype=torch.uint8, device="cuda")


def statistics_count_the_tensors():
    tensor = mib(100)
    assert cuda.memory_snapshot() == []  # PyTorch's own cache has nothing
    assert cuda.memory_allocated() == 100 * MIB <= cuda.memory_reserved()
    del tensor
    assert (cuda.memory_allocated(), cuda.max_memory_allocated()) == (0, 100 * MIB)
    cuda.empty_cache()
    cuda.reset_peak_memory_stats()
    assert (cuda.memory_reserved(), cuda.max_memory_allocated()) == (0, 0)


def running_out_is_pytorchs_own_error():
    try:
        mib(3000)
    except torch.OutOfMemoryError:
        assert mib(1900).fill_(1)[-1] == 1
    else:
        raise AssertionError("the limit was passed")


def streams_overlap_and_a_recorded_tensor_outlasts_its_reader():
    side = cuda.Stream()
    source, target = mib(8).fill_(1), mib(8).fill_(0)
    target.copy_(source).fill_(0)  # loading a kernel may wait for the device
    side.wait_stream(cuda.current_stream())
    with cuda.stream(side):
        cuda._sleep(SLEEP_CYCLES)
        target.copy_(source)
    source.record_stream(side)
    del source
    for _ in range(10):
        mib(8).fill_(2)
    cuda.current_stream().synchronize()
    assert not side.query()
    side.synchronize()
    assert target.eq(1).all()


def a_graph_keeps_its_memory():
    given, graph = torch.ones(MIB, device="cuda"), cuda.CUDAGraph()
    dropped = mib(4)
    with cuda.graph(graph):
        result = (given * 2 + 1) * 3
        del dropped
    bystanders = [torch.zeros(MIB, device="cuda") for _ in range(8)]
    given.fill_(2)
    graph.replay()
    assert result.eq(15).all()
    assert not any(tensor.any() for tensor in bystanders)


def cudnn_searches_within_the_limit():
    torch.backends.cudnn.benchmark = True
    layer = torch.nn.Conv2d(64, 64, 5).cuda()
    images = torch.randn(64, 64, 64, 64, device="cuda")
    ballast = mib(cuda.mem_get_info()[0] // MIB - 500)
    layer(images).sum().backward()
    assert layer.weight.grad.isfinite().all()
    del ballast


for check in (
    statistics_count_the_tensors,
    running_out_is_pytorchs_own_error,
    streams_overlap_and_a_recorded_tensor_outlasts_its_reader,
    a_graph_keeps_its_memory,
    cudnn_searches_within_the_limit,
):
    try:
        check()
    except (AssertionError, RuntimeError):
        print(check.__name__)
        sys.excepthook(*sys.exc_info())
