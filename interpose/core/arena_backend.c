#include "interpose/core/arena_backend.h"

#include <stdlib.h>

#include "base/log.h"
#include "interpose/core/allocations.h"
#include "interpose/core/reclaim.h"
#include "pool/size_class.h"
#include "trace/record/profiler/nvtx.h"

static CUmemAllocationProp memory_on(int device)
{
    return (CUmemAllocationProp){
        .type = CU_MEM_ALLOCATION_TYPE_PINNED,
        .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device},
    };
}

static bool maps_whole_pages(int device)
{
    CUmemAllocationProp properties = memory_on(device);
    size_t granularity = 0;
    return driver.cuMemGetAllocationGranularity(&granularity, &properties,
                                                CU_MEM_ALLOC_GRANULARITY_MINIMUM) == CUDA_SUCCESS &&
           granularity > 0 && DRIVER_PAGE_BYTES % granularity == 0;
}

static CUmemAllocationHandleType export_handle_types(int device)
{
    int supported = 0;
    driver.cuDeviceGetAttribute(
        &supported, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED, device);
    return supported ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR : CU_MEM_HANDLE_TYPE_NONE;
}

/* The fence serves frees that may not wait, such as those during a capture, also under `sync`. */
bool arena_open(struct context *context)
{
    static bool warned;
    if (!context->arena && context->fence && maps_whole_pages(context->device))
        context->arena = malloc(sizeof *context->arena);
    if (context->arena) {
        *context->arena =
            (struct arena_memory){.chunks = ADDR_MAP_OF(uint64_t), .events = CONTEXT_EVENTS_EMPTY};
        context->arena->handle_types = export_handle_types(context->device);
    } else if (!warned) {
        warned = true;
        log_error("MEMPOOL_POOL=arena needs a driver for CUDA 12.5 or later and a device that can "
                  "map memory; using fine");
    }
    return context->arena;
}

int arena_reserve(void *user, uint64_t size, uint64_t *addr)
{
    struct arena_memory *arena = ((struct source *)user)->context->arena;
    CUdeviceptr base;
    CUresult status = driver.cuMemAddressReserve(&base, size, DRIVER_PAGE_BYTES, 0, 0);
    if (status == CUDA_SUCCESS) {
        *addr = arena->addr = base;
        arena->bytes = size;
    }
    return status;
}

CUresult arena_allow(int device, uint64_t addr, uint64_t size, bool writable)
{
    CUmemAccessDesc access = {memory_on(device).location, writable
                                                              ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE
                                                              : CU_MEM_ACCESS_FLAGS_PROT_READ};
    return driver.cuMemSetAccess(addr, size, &access, 1);
}

CUresult arena_allow_in_reach(const struct context *owner, uint64_t addr, uint64_t size,
                              bool writable)
{
    CUresult status = CUDA_SUCCESS;
    for (struct context *other = contexts; other && status == CUDA_SUCCESS; other = other->next)
        if (context_reaches(other, owner))
            status = arena_allow(other->device, addr, size, writable);
    return status;
}

CUresult arena_share(const struct context *owner, int device)
{
    const struct addr_map *chunks = &owner->arena->chunks;
    CUresult status = CUDA_SUCCESS;
    size_t cursor = 0;
    for (uint64_t *size; status == CUDA_SUCCESS && (size = addr_map_next(chunks, &cursor));)
        status = arena_allow(device, addr_map_key(size), *size, true);
    return status;
}

static CUresult undo_stray(struct arena_memory *arena)
{
    CUresult status = arena->stray_bytes ? driver.cuMemUnmap(arena->stray_addr, arena->stray_bytes)
                                         : CUDA_SUCCESS;
    if (status == CUDA_SUCCESS)
        arena->stray_bytes = 0;
    return status;
}

/* The mapping keeps the memory alive, so the handle goes at once and unmapping frees it. */
static CUresult map_new_memory(const struct context *context, uint64_t addr, uint64_t size)
{
    CUmemAllocationProp properties = memory_on(context->device);
    properties.requestedHandleTypes = context->arena->handle_types;
    CUmemGenericAllocationHandle handle;
    CUresult status = undo_stray(context->arena);
    if (status == CUDA_SUCCESS)
        status = driver.cuMemCreate(&handle, size, &properties, 0);
    if (status != CUDA_SUCCESS)
        return status;
    status = driver.cuMemMap(addr, size, 0, handle, 0);
    driver.cuMemRelease(handle);
    if (status != CUDA_SUCCESS)
        return status;

    status = arena_allow_in_reach(context, addr, size, true);
    if (status != CUDA_SUCCESS) {
        context->arena->stray_addr = addr;
        context->arena->stray_bytes = size;
        undo_stray(context->arena);
    }
    return status;
}

static void record_chunk(enum event_kind kind, const struct context *context, uint64_t addr,
                         uint64_t size)
{
    held_change(kind, &(struct allocation){.device = context->device}, addr, size);
}

int arena_map(void *user, uint64_t addr, uint64_t size)
{
    const struct context *context = ((struct source *)user)->context;
    struct addr_map *chunks = &context->arena->chunks;
    uint64_t *known = size <= device_headroom(context->device) ? addr_map_put(chunks, addr) : NULL;
    if (!known)
        return POOL_NO_MEMORY;
    if (nvtx_is_on)
        nvtx_push(NVTX_GROW, size);
    CUresult status = map_new_memory(context, addr, size);
    if (nvtx_is_on)
        nvtx_pop();
    if (status != CUDA_SUCCESS) {
        addr_map_remove(chunks, known);
        return status;
    }
    *known = size;
    record_chunk(EVENT_ACQUIRE, context, addr, size);
    return POOL_OK;
}

static CUresult unmap_memory(uint64_t addr, uint64_t size)
{
    if (nvtx_is_on)
        nvtx_push(NVTX_TRIM, size);
    CUstreamCaptureMode mode = driver_relax();
    CUresult status = driver.cuMemUnmap(addr, size);
    driver_unrelax(mode);
    if (nvtx_is_on)
        nvtx_pop();
    releases_done += status == CUDA_SUCCESS;
    return status;
}

int arena_unmap(void *user, uint64_t addr, uint64_t size)
{
    const struct context *context = ((struct source *)user)->context;
    CUresult status = unmap_memory(addr, size);
    if (status == CUDA_SUCCESS) {
        addr_map_remove(&context->arena->chunks, addr_map_get(&context->arena->chunks, addr));
        record_chunk(EVENT_RELEASE, context, addr, size);
    }
    return status;
}

void arena_teardown(struct context *context)
{
    struct arena_memory *arena = context->arena;
    if (!arena)
        return;
    size_t cursor = 0;
    for (uint64_t *size; (size = addr_map_next(&arena->chunks, &cursor));) {
        unmap_memory(addr_map_key(size), *size); /* a reset may have done it already */
        record_chunk(EVENT_RELEASE, context, addr_map_key(size), *size);
    }
    undo_stray(arena);
    if (arena->bytes > 0)
        driver.cuMemAddressFree(arena->addr, arena->bytes);
    addr_map_clear(&arena->chunks);
    addr_map_clear(&arena->events);
    free(arena);
    context->arena = NULL;
}
