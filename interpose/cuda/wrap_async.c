/* Stream-ordered allocations (cuMemAllocAsync) are traced but not pooled. Their memory belongs to
 * the driver's memory pool, or to the graph if the stream is capturing. */
#include "interpose/core/arena_blocks.h"
#include "interpose/core/state/capture.h"
#include "interpose/core/stream_frees.h"
#include "interpose/cuda/handlers.h"
#include "interpose/memory/driver_pools.h"
#include "interpose/memory/forward.h"
#include "interpose/process/lock.h"
#include "interpose/process/process.h"

/* In the per-thread versions of these calls, NULL is the thread's own stream. */
static CUstream resolve_stream(const void *real, CUstream stream)
{
    bool per_thread = real == driver.cuMemAllocAsync_ptsz || real == driver.cuMemFreeAsync_ptsz ||
                      real == driver.cuMemAllocFromPoolAsync_ptsz;
    return !stream && per_thread ? CU_STREAM_PER_THREAD : stream;
}

static bool is_capturing(CUstream stream)
{
    CUstreamCaptureStatus state;
    return captures_are_open() && stream && stream != CU_STREAM_LEGACY &&
           driver.cuStreamIsCapturing(stream, &state) == CUDA_SUCCESS &&
           state != CU_STREAM_CAPTURE_STATUS_NONE;
}

static struct alloc_request stream_request(size_t size, CUstream stream)
{
    enum via via = is_capturing(stream) ? VIA_GRAPH : VIA_POOL;
    struct alloc_request request = request_new(MEMORY_DEVICE, via, CURRENT_DEVICE, size, 0);
    request.call.stream = (uintptr_t)stream;
    return request;
}

/* Also corrects `what`, since the pool may be another device's or the host's. */
static CUmemoryPool find_pool(CUdeviceptr addr, struct allocation *what)
{
    CUmemoryPool pool = NULL;
    int device = what->device;
    unsigned type = CU_MEMORYTYPE_DEVICE;
    CUpointer_attribute asked[] = {CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE,
                                   CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                   CU_POINTER_ATTRIBUTE_MEMORY_TYPE};
    driver.cuPointerGetAttributes(COUNT_OF(asked), asked, (void *[]){&pool, &device, &type}, addr);
    if (type == CU_MEMORYTYPE_HOST) {
        what->memory = MEMORY_PINNED;
        what->device = NO_DEVICE;
    } else if (device != what->device && device_init_once(device)) {
        what->device = device;
    }
    return what->memory == MEMORY_PINNED || what->device != NO_DEVICE ? pool : NULL;
}

static bool is_over_limit(int device)
{
    if (device == NO_DEVICE || settings.limit_bytes == OPTION_UNLIMITED)
        return false;
    shim_lock();
    bool over = devices[device].held_bytes > settings.limit_bytes;
    shim_unlock();
    return over;
}

/* Enforces MEMPOOL_LIMIT. Whether the pool grew is known only after the allocation, so one that
 * goes past the limit is freed again. */
static CUresult check_limit(struct alloc_request *request, CUresult status, CUdeviceptr *addr)
{
    if (status != CUDA_SUCCESS || request->what.via == VIA_GRAPH || *addr == 0)
        return status;
    CUmemoryPool pool = find_pool(*addr, &request->what);
    if (pool)
        driver_pools_watch(pool, &request->what);
    if (!pool || !is_over_limit(request->what.device))
        return status;
    if (reclaim(request->what.device, releases_done) && !is_over_limit(request->what.device))
        return status;

    CUstream stream = (CUstream)request->call.stream;
    driver.cuMemFreeAsync(*addr, stream);
    *addr = 0;
    CUstreamCaptureMode mode = driver_relax();
    driver.cuStreamSynchronize(stream);
    driver.cuMemPoolTrimTo(pool, 0);
    driver_unrelax(mode);
    driver_pools_watch(pool, &request->what);
    return CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult hooked_alloc_async(REAL(cuMemAllocAsync) real, CUdeviceptr *out, size_t size,
                            CUstream stream)
{
    struct alloc_request request = stream_request(size, resolve_stream(real, stream));
    return FORWARD_REQUEST(&request, check_limit(&request, real(out, size, stream), out), *out);
}

CUresult hooked_alloc_from_pool(REAL(cuMemAllocFromPoolAsync) real, CUdeviceptr *out, size_t size,
                                CUmemoryPool pool, CUstream stream)
{
    struct alloc_request request = stream_request(size, resolve_stream(real, stream));
    return FORWARD_REQUEST(&request, check_limit(&request, real(out, size, pool, stream), out),
                           *out);
}

CUresult hooked_free_async(REAL(cuMemFreeAsync) real, CUdeviceptr addr, CUstream stream)
{
    struct forwarded_free forwarded_free = {.call = call_begin()};
    forwarded_free.call.stream = (uintptr_t)resolve_stream(real, stream);
    /* A graph can free only its own allocations. */
    if (arena_has(addr))
        return is_capturing(resolve_stream(real, stream)) ? CUDA_ERROR_INVALID_VALUE
                                                          : stream_free(&forwarded_free.call, addr);
    if (!forwarded_free_begin(&forwarded_free, BY_ADDRESS, addr))
        return CUDA_ERROR_INVALID_VALUE;
    return forwarded_free_finish(&forwarded_free, real(addr, stream));
}

CUresult hooked_pool_trim(REAL(cuMemPoolTrimTo) real, CUmemoryPool pool, size_t bytes_to_keep)
{
    CUresult status = real(pool, bytes_to_keep);
    driver_pools_poll();
    return status;
}

CUresult hooked_pool_destroy(REAL(cuMemPoolDestroy) real, CUmemoryPool pool)
{
    return driver_pools_destroy(real, pool);
}

CUresult hooked_graph_trim(REAL(cuDeviceGraphMemTrim) real, CUdevice device)
{
    CUresult status = real(device);
    if (status == CUDA_SUCCESS)
        driver_pools_poll_graphs(device);
    return status;
}
