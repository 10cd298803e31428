/* The pooled allocations: cuMemAlloc and cuMemHostAlloc. Whenever a pool can't do exactly what the
 * driver would, the call is forwarded, so that errors are the driver's own. */
#include "interpose/cuda/wrap_pooled.h"

#include <string.h>

#include "interpose/core/arena_backend.h"
#include "interpose/core/state/capture.h"
#include "interpose/core/stream_frees.h"
#include "interpose/cuda/handlers.h"
#include "interpose/memory/backend.h"
#include "interpose/memory/fill.h"
#include "interpose/memory/forward.h"
#include "interpose/memory/nested_frees.h"
#include "interpose/process/lock.h"
#include "interpose/process/process.h"
#include "interpose/process/sharing.h"
#include "trace/record/profiler/nvtx.h"

enum { PITCH_ALIGNMENT = 512 };

/* After a kernel fault every cuMemAlloc fails, and so must a cache hit. cuCtxGetId reports the
 * fault, and takes none of the driver's locks. */
static bool context_is_healthy(void)
{
    unsigned long long id;
    return driver.cuCtxGetId(NULL, &id) == CUDA_SUCCESS;
}

/* Under the lock. */
ALWAYS_INLINE bool arena_is_unusable(struct context *context)
{
    return pool_kind_uses_arena(settings.pool) &&
           ((settings.pool == POOL_AUTO && sharing_is_possible()) ||
            (UNLIKELY(!context->arena || context->arena_failed) && !arena_open(context)));
}

/* cuMemCreate and cuMemMap can fail where cuMemAlloc doesn't, so under `auto` the driver has the
 * last word. A lack of room under MEMPOOL_LIMIT is ours to answer. */
static bool leaves_failure_to_driver(const struct source *source, CUresult status)
{
    return settings.pool == POOL_AUTO && source->index == DEVICE_SOURCE &&
           (status != CUDA_ERROR_OUT_OF_MEMORY || settings.limit_bytes == OPTION_UNLIMITED);
}

/* Under the lock, which the pool may drop. */
ALWAYS_INLINE CUresult take_routed(struct context *context, struct route_query query,
                                   const struct call *call, unsigned source_index, uint64_t size,
                                   void *out)
{
    query.arena_is_unusable = !query.pinned && arena_is_unusable(context);
    uint32_t stack = call->origin.stack_hash;
    enum route route = router_route(&context->router, &settings, &query, stack, size);
    struct source *source =
        &context->sources[route == ROUTE_FALLBACK ? FALLBACK_SOURCE : source_index];
    if (route == ROUTE_DRIVER || !source_pool(source))
        return NOT_POOLED;

    struct block *block;
    bool may_last = stack && !query.churns;
    CUresult status = UNLIKELY(may_last)
                          ? pool_alloc_exact(source->pool, size, call->start_ns, &block)
                          : pool_alloc(source->pool, size, call->start_ns, &block);
    if (UNLIKELY(status != CUDA_SUCCESS))
        return leaves_failure_to_driver(source, status) ? NOT_POOLED : status;
    block->stack = may_last ? stack : 0;
    const struct allocation *entry = allocation_take_from_pool(source, block, call->start_ns);
    if (UNLIKELY(!entry))
        return NOT_POOLED;
    if (call->traced)
        allocation_record_alloc(entry, call, block->hit ? call->start_ns : call_clock_ns(call));
    memcpy(out, &block->addr, sizeof block->addr); /* a CUdeviceptr or a pointer */
    return CUDA_SUCCESS;
}

ALWAYS_INLINE CUresult take_from_pool(struct route_query query, const struct call *call,
                                      unsigned source_index, uint64_t size, void *out)
{
    CUcontext current = driver_current();
    CUresult status = NOT_POOLED;
    struct context *context = context_lock(current);
    if (query.pinned && UNLIKELY(!shim_lock_covers(NO_DEVICE))) {
        shim_lock_switch(NO_DEVICE);
        context = context_of(current);
    }
    if (LIKELY(context && !context->closing && !captures_are_open()))
        status = take_routed(context, query, call, source_index, size, out);
    shim_unlock();
    return status;
}

static enum memory_kind memory_of(unsigned source_index)
{
    return source_index == DEVICE_SOURCE ? MEMORY_DEVICE : MEMORY_PINNED;
}

static int device_of(unsigned source_index)
{
    return source_index == DEVICE_SOURCE ? CURRENT_DEVICE : NO_DEVICE;
}

/* NOT_POOLED if the request is the driver's to answer. */
ALWAYS_INLINE CUresult try_pool(const struct call *call, unsigned source_index, uint64_t size,
                                void *out)
{
    struct route_query query = {
        requester_of(call->origin.flags & FLAG_FRAMEWORK, call->origin.owner == OWNER_NCCL),
        .pinned = source_index != DEVICE_SOURCE,
        .churns = true, /* to rule out, without the lock, what no stack could get pooled */
    };
    if (route_of(&settings, query) == ROUTE_DRIVER || pooling_disabled || !context_is_healthy())
        return NOT_POOLED;
    if (settings.pool == POOL_AUTO)
        sharing_poll_libraries(call->start_ns);
    stream_frees_collect();
    nested_frees_collect();
    int device = device_of(source_index);
    CUresult status = RETRYING(device, take_from_pool(query, call, source_index, size, out));
    if (UNLIKELY(status == CUDA_ERROR_OUT_OF_MEMORY))
        request_record_failure(call, memory_of(source_index), VIA_MALLOC,
                               device == NO_DEVICE ? device : device_current(), size);
    return status;
}

static struct alloc_request plain_request(const struct call *call, unsigned source_index,
                                          uint64_t size)
{
    struct alloc_request request =
        request_begin(call, memory_of(source_index), VIA_MALLOC, device_of(source_index), size,
                      source_held_bytes(source_index, size));
    request.what.stack = call->origin.stack_hash;
    return request;
}

ALWAYS_INLINE struct call begin_alloc(uint64_t size)
{
    process_activate();
    if (UNLIKELY(nvtx_is_on))
        nvtx_push(NVTX_ALLOC, size);
    return call_begin_request();
}

static CUresult end_alloc(CUresult status, unsigned source_index, void *out, uint64_t size)
{
    uint64_t addr;
    if (UNLIKELY(status == CUDA_ERROR_OUT_OF_MEMORY)) {
        memset(out, 0, sizeof addr); /* as the driver does; programs test the pointer */
    } else if (UNLIKELY(settings.fill != FILL_OFF) && status == CUDA_SUCCESS) {
        memcpy(&addr, out, sizeof addr);
        fill_block(source_index, addr, size);
    }
    if (UNLIKELY(nvtx_is_on))
        nvtx_pop();
    return status;
}

static CUresult take_tensor(int device, const struct call *call, CUdeviceptr *out, size_t size,
                            void (*count)(void *), void *data)
{
    CUcontext current = driver_current();
    CUresult status = NOT_POOLED;
    struct context *context = context_lock(current);
    if (UNLIKELY(!context || !context->primary || context->device != device))
        status = CUDA_ERROR_INVALID_CONTEXT;
    else if (LIKELY(!context->closing && !captures_are_open()))
        status = take_routed(context, (struct route_query){.requester = REQUESTER_TENSOR}, call,
                             DEVICE_SOURCE, size, out);
    if (LIKELY(status == CUDA_SUCCESS))
        count(data);
    shim_unlock();
    return status;
}

CUresult pooled_alloc_tensor(int device, CUdeviceptr *out, size_t size, void (*count)(void *),
                             void *data)
{
    if (UNLIKELY(nvtx_is_on))
        nvtx_push(NVTX_ALLOC, size);
    struct origin origin = origin_of_tensor(size);
    struct call call = call_begin();
    call.origin = origin;
    CUresult status = RETRYING(device, take_tensor(device, &call, out, size, count, data));
    return end_alloc(status, DEVICE_SOURCE, out, size);
}

CUresult hooked_mem_alloc(REAL(cuMemAlloc_v2) real, CUdeviceptr *out, size_t size)
{
    if (!out || size == 0)
        return real(out, size);
    struct call call = begin_alloc(size);
    CUresult status = try_pool(&call, DEVICE_SOURCE, size, out);
    if (status == NOT_POOLED) {
        struct alloc_request request = plain_request(&call, DEVICE_SOURCE, size);
        status = FORWARD_REQUEST(&request, real(out, size), *out);
    }
    return end_alloc(status, DEVICE_SOURCE, out, size);
}

CUresult hooked_mem_alloc_pitch(REAL(cuMemAllocPitch_v2) real, CUdeviceptr *out, size_t *pitch,
                                size_t width, size_t height, unsigned element_bytes)
{
    size_t size, row_bytes = round_up(width, PITCH_ALIGNMENT);
    if (!out || !pitch || __builtin_mul_overflow(row_bytes, height, &size) || size == 0)
        return real(out, pitch, width, height, element_bytes);

    bool valid = element_bytes == 4 || element_bytes == 8 || element_bytes == 16;
    struct call call = begin_alloc(size);
    CUresult status = valid ? try_pool(&call, DEVICE_SOURCE, size, out) : NOT_POOLED;
    if (status == NOT_POOLED) {
        struct alloc_request request = plain_request(&call, DEVICE_SOURCE, size);
        status = FORWARD_REQUEST(&request, real(out, pitch, width, height, element_bytes), *out);
    } else if (status == CUDA_SUCCESS) {
        *pitch = row_bytes;
    }
    return end_alloc(status, DEVICE_SOURCE, out, size);
}

CUresult hooked_mem_host_alloc(REAL(cuMemHostAlloc) real, void **out, size_t size, unsigned flags)
{
    if (!out || size == 0)
        return real(out, size, flags);
    unsigned source_index = flags & PINNED_FLAGS;
    struct call call = begin_alloc(size);
    CUresult status = flags == source_index ? try_pool(&call, source_index, size, out) : NOT_POOLED;
    if (status == NOT_POOLED) {
        struct alloc_request request = plain_request(&call, source_index, size);
        status = FORWARD_REQUEST(&request, real(out, size, flags), *out);
    }
    return end_alloc(status, source_index, out, size);
}

/* The same as cuMemHostAlloc with no flags. */
CUresult hooked_mem_alloc_host(REAL(cuMemAllocHost_v2) real, void **out, size_t size)
{
    if (!out || size == 0)
        return real(out, size);
    return hooked_mem_host_alloc(driver.cuMemHostAlloc, out, size, 0);
}
