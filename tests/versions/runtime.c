/* As much of the CUDA runtime as PyTorch's allocator, streams and graphs need, over the simulated
 * driver. Every other function of NVIDIA's libraries is a stub that succeeds (see stubs.py), so
 * kernels compute nothing. The two APIs share their handles and these error codes. */
#include <cuda.h>
#include <stdint.h>

static __thread int device, last_error;

/* The runtime gives a thread its device's primary context at the first call that needs one. */
static void enter(void)
{
    CUcontext current = NULL;
    cuInit(0);
    if (cuCtxGetCurrent(&current) == CUDA_SUCCESS && !current &&
        cuDevicePrimaryCtxRetain(&current, device) == CUDA_SUCCESS)
        cuCtxSetCurrent(current);
}

#define FORWARD(name, parameters, call) \
    int name parameters                 \
    {                                   \
        enter();                        \
        int result = (call);            \
        if (result != CUDA_SUCCESS)     \
            last_error = result;        \
        return result;                  \
    }

/* clang-format off */
FORWARD(cudaMalloc, (CUdeviceptr *out, size_t size), cuMemAlloc(out, size))
FORWARD(cudaFree, (CUdeviceptr addr), cuMemFree(addr))
FORWARD(cudaHostAlloc, (void **out, size_t size, unsigned flags), cuMemHostAlloc(out, size, flags))
FORWARD(cudaFreeHost, (void *addr), cuMemFreeHost(addr))
FORWARD(cudaMemGetInfo, (size_t *available, size_t *total), cuMemGetInfo(available, total))
FORWARD(cudaMemcpyAsync, (CUdeviceptr to, CUdeviceptr from, size_t size, int kind, CUstream stream),
        ((void)kind, cuMemcpyAsync(to, from, size, stream)))
FORWARD(cudaDeviceSynchronize, (void), cuCtxSynchronize())
FORWARD(cudaStreamCreateWithPriority, (CUstream *out, unsigned flags), cuStreamCreate(out, flags))
FORWARD(cudaStreamQuery, (CUstream stream), cuStreamQuery(stream))
FORWARD(cudaStreamSynchronize, (CUstream stream), cuStreamSynchronize(stream))
FORWARD(cudaStreamWaitEvent, (CUstream stream, CUevent event), cuStreamWaitEvent(stream, event, 0))
FORWARD(cudaEventCreateWithFlags, (CUevent *out, unsigned flags),
        cuEventCreate(out, flags & CU_EVENT_DISABLE_TIMING))
FORWARD(cudaEventRecord, (CUevent event, CUstream stream), cuEventRecord(event, stream))
FORWARD(cudaEventRecordWithFlags, (CUevent event, CUstream stream), cuEventRecord(event, stream))
FORWARD(cudaEventQuery, (CUevent event), cuEventQuery(event))
FORWARD(cudaEventSynchronize, (CUevent event), cuEventSynchronize(event))
FORWARD(cudaStreamIsCapturing, (CUstream stream, CUstreamCaptureStatus *status),
        cuStreamIsCapturing(stream, status))
FORWARD(cudaStreamBeginCapture, (CUstream stream, CUstreamCaptureMode mode),
        cuStreamBeginCapture(stream, mode))
FORWARD(cudaStreamEndCapture, (CUstream stream, CUgraph *graph), cuStreamEndCapture(stream, graph))
FORWARD(cudaGraphInstantiate, (CUgraphExec *out, CUgraph graph), cuGraphInstantiate(out, graph, 0))
FORWARD(cudaGraphInstantiateWithFlags, (CUgraphExec *out, CUgraph graph),
        cuGraphInstantiate(out, graph, 0))
FORWARD(cudaGraphLaunch, (CUgraphExec graph, CUstream stream), cuGraphLaunch(graph, stream))
FORWARD(cudaGraphExecDestroy, (CUgraphExec graph), cuGraphExecDestroy(graph))
FORWARD(cudaThreadExchangeStreamCaptureMode, (CUstreamCaptureMode *mode),
        cuThreadExchangeStreamCaptureMode(mode))
FORWARD(cudaIpcGetMemHandle, (CUipcMemHandle *out, CUdeviceptr addr), cuIpcGetMemHandle(out, addr))
FORWARD(cudaIpcOpenMemHandle, (CUdeviceptr *out, CUipcMemHandle handle, unsigned flags),
        cuIpcOpenMemHandle(out, handle, flags))
FORWARD(cudaIpcCloseMemHandle, (CUdeviceptr addr), cuIpcCloseMemHandle(addr))
/* clang-format on */

int cudaMemcpyPeerAsync(CUdeviceptr to, int to_device, CUdeviceptr from, int from_device,
                        size_t size, CUstream stream)
{
    CUcontext to_context, from_context;
    cuDevicePrimaryCtxRetain(&to_context, to_device);
    cuDevicePrimaryCtxRetain(&from_context, from_device);
    return cuMemcpyPeerAsync(to, to_context, from, from_context, size, stream);
}

int cudaStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus *status, uint64_t *id)
{
    if (id)
        *id = (uintptr_t)stream;
    return cudaStreamIsCapturing(stream, status);
}

int cudaStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus *status, uint64_t *id)
{
    return cudaStreamGetCaptureInfo(stream, status, id);
}

int cudaGetDeviceCount(int *count)
{
    cuInit(0);
    return cuDeviceGetCount(count);
}

int cudaGetDevice(int *out)
{
    *out = device;
    return 0;
}

int cudaSetDevice(int wanted)
{
    device = wanted;
    cuCtxSetCurrent(NULL);
    enter();
    return 0;
}

int cudaGetLastError(void)
{
    int error = last_error;
    last_error = 0;
    return error;
}

/* The driver has no text for the runtime's own codes, which CUB returns. */
const char *cudaGetErrorString(CUresult error)
{
    const char *text;
    return cuGetErrorString(error, &text) == CUDA_SUCCESS ? text : "unknown error";
}

struct pointer_attributes {
    unsigned type;
    int device;
};

int cudaPointerGetAttributes(struct pointer_attributes *out, CUdeviceptr addr)
{
    *out = (struct pointer_attributes){0};
    cuPointerGetAttribute(&out->type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, addr);
    cuPointerGetAttribute(&out->device, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, addr);
    return 0;
}

int cudaDeviceCanAccessPeer(int *can)
{
    *can = 0;
    return 0;
}

int cudaDriverGetVersion(int *version)
{
    return cuDriverGetVersion(version);
}

/* How cudaDeviceProp begins in CUDA 12 and 13. They differ in `limits`, which only must not be 0.
 */
struct properties {
    char name_and_ids[288];
    size_t total_bytes, shared_bytes;
    int registers, warp_size;
    size_t pitch;
    int most_threads, block[3], grid[3];
    size_t constant_bytes;
    int major, minor;
    size_t texture_alignments[2];
    int limits[72];
};

int cudaGetDeviceProperties(struct properties *out, int ordinal)
{
    enum { LIMIT = 1024, WARP_SIZE = 32, MAJOR = 8 };
    *out = (struct properties){"Simulated",
                               .warp_size = WARP_SIZE,
                               .most_threads = LIMIT,
                               .block = {LIMIT, LIMIT, LIMIT},
                               .grid = {INT32_MAX, LIMIT, LIMIT},
                               .major = MAJOR};
    for (size_t i = 0; i < sizeof out->limits / sizeof *out->limits; i++)
        out->limits[i] = LIMIT;
    return cuDeviceTotalMem(&out->total_bytes, ordinal);
}

int cudaGetDeviceProperties_v2(struct properties *out, int ordinal)
{
    return cudaGetDeviceProperties(out, ordinal);
}

int cudaDeviceGetStreamPriorityRange(int *least, int *greatest)
{
    *least = 0;
    *greatest = -1;
    return 0;
}

static int succeed(void)
{
    return 0;
}

int cudaGetDriverEntryPointByVersion(const char *name, void **out, unsigned version, uint64_t flags,
                                     int *result)
{
    if (cuGetProcAddress(name, out, (int)version, flags, NULL) != CUDA_SUCCESS || !*out)
        *out = (void *)succeed;
    *result = 0;
    return 0;
}

int cudaGetDriverEntryPoint(const char *name, void **out, uint64_t flags, int *result)
{
    return cudaGetDriverEntryPointByVersion(name, out, CUDA_VERSION, flags, result);
}

/* cuFFT, whose stub would ask for no workspace. */
int cufftXtMakePlanMany(int plan, int rank, void *sizes, void *in_shape, long in_stride,
                        long in_distance, int in_type, void *out_shape, long out_stride,
                        long out_distance, int out_type, long batch, size_t *workspace_bytes)
{
    (void)plan, (void)rank, (void)sizes, (void)in_shape, (void)in_stride, (void)in_distance;
    (void)in_type, (void)out_shape, (void)out_stride, (void)out_distance, (void)out_type;
    *workspace_bytes = batch << 20;
    return 0;
}

/* NCCL, whose stubs would leave the communicator null and its size unknown. */
int ncclCommInitRankConfig(void **communicator)
{
    *communicator = (void *)succeed;
    return 0;
}

int ncclCommCount(void *communicator, int *count)
{
    (void)communicator;
    *count = 1;
    return 0;
}
