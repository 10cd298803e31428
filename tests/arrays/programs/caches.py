"""Uses the cache of RMM, ONNX Runtime or ggml, and allocates beside it where the library can."""

import ctypes
import os
import sys

MIB = 1 << 20


def use_rmm():
    import rmm

    plain = rmm.mr.CudaMemoryResource()
    for resource in (
        rmm.mr.PoolMemoryResource(plain, initial_pool_size=8 * MIB),
        rmm.mr.ArenaMemoryResource(plain, arena_size=64 * MIB),
        rmm.mr.FixedSizeMemoryResource(plain, 16 * MIB, 2),
    ):
        rmm.mr.set_current_device_resource(resource)
        rmm.DeviceBuffer(size=12 * MIB)
    rmm.mr.set_current_device_resource(plain)
    for _ in range(50):
        rmm.DeviceBuffer(size=3 * MIB)


def use_onnxruntime():
    import numpy as np
    import onnxruntime
    from onnxruntime.datasets import get_example

    model = get_example("sigmoid.onnx")
    session = onnxruntime.InferenceSession(model, providers=["CUDAExecutionProvider"])
    assert session.get_providers()[0] == "CUDAExecutionProvider"
    for _ in range(20):
        session.run(None, {"x": np.ones((3, 4, 5), "float32")})


def use_ggml():
    """A product of half-precision matrices, for which ggml converts one in its pool."""
    os.environ["GGML_CUDA_DISABLE_GRAPHS"] = "1"
    folder = os.path.join(os.environ["PYTHONPATH"], "lib")
    base, cuda = (ctypes.CDLL(f"{folder}/libggml-{name}.so") for name in ("base", "cuda"))

    def call(function, *arguments):
        function.restype = ctypes.c_void_p
        return function(*(ctypes.c_size_t(a) if isinstance(a, int) else a for a in arguments))

    class Parameters(ctypes.Structure):
        _fields_ = [(name, ctypes.c_size_t) for name in ("bytes", "buffer", "no_alloc")]

    f32, f16 = 0, 1
    backend = call(cuda.ggml_backend_cuda_init, 0)
    context = call(base.ggml_init, Parameters(4 * MIB, 0, 1))
    a, b = (call(base.ggml_new_tensor_2d, context, kind, 1024, 1024) for kind in (f16, f32))
    graph = call(base.ggml_new_graph, context)
    call(base.ggml_build_forward_expand, graph, call(base.ggml_mul_mat, context, a, b))
    call(base.ggml_backend_alloc_ctx_tensors, context, backend)
    call(base.ggml_backend_graph_compute, backend, graph)


globals()[f"use_{sys.argv[1]}"]()
