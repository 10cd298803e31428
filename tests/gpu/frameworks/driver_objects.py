"""Makes the real driver take memory of its own. The argument names the case."""

import sys
from ctypes import CDLL, byref, c_uint64, c_void_p

cuda = CDLL("libcuda.so.1")
PTX = b"""
.version 7.0
.target sm_70
.address_size 64
.visible .global .b8 table[%d];
.visible .entry work()
{
    .local .b8 scratch[%d];
    .reg .b64 at, base;
    .reg .b32 value;
    ld.global.u32 value, [table];
    cvt.u64.u32 at, value;
    mov.u64 base, scratch;
    add.u64 at, at, base;
    st.local.u8 [at], 1;
    ld.local.u8 value, [scratch];
    st.global.u8 [table + 4], value;
    ret;
}
"""


def make(call, *arguments):
    handle = c_void_p()
    assert call(byref(handle), *arguments) == 0
    return handle


def load(global_bytes=8, local_bytes=8):
    module = make(cuda.cuModuleLoadData, PTX % (global_bytes, local_bytes))
    return module, make(cuda.cuModuleGetFunction, module, b"work")


def launch(kernel, stream=None):
    assert cuda.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, None, None) == 0


def streams():
    made = [make(cuda.cuStreamCreate, 0) for _ in range(200)]
    for stream in made[100:]:
        assert cuda.cuStreamDestroy_v2(stream) == 0


def graphs():
    _, kernel = load()
    stream = make(cuda.cuStreamCreate, 0)
    assert cuda.cuStreamBeginCapture_v2(stream, 0) == 0
    for _ in range(500):
        launch(kernel, stream)
    graph = c_void_p()
    assert cuda.cuStreamEndCapture(stream, byref(graph)) == 0
    for _ in range(40):
        executable = make(cuda.cuGraphInstantiateWithFlags, graph, c_uint64(0))
        assert cuda.cuGraphLaunch(executable, stream) == 0


def modules():
    made = [load(global_bytes=64 << 20) for _ in range(3)]
    assert cuda.cuModuleUnload(made[0][0]) == 0


def local_memory():
    launch(load(local_bytes=4096)[1])


assert cuda.cuInit(0) == 0
assert cuda.cuCtxSetCurrent(make(cuda.cuDevicePrimaryCtxRetain, 0)) == 0
globals()[sys.argv[1]]()
assert cuda.cuCtxSynchronize() == 0
