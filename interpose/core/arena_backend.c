#include "interpose/core/arena_backend.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "interpose/core/allocations.h"
#include "interpose/process/process.h"
#include "interpose/process/sharing.h"
#include "trace/record/profiler/nvtx.h"

/* Under MEMPOOL_PLAN the lock is kept, since pool/live_plan/ can't take calls from other threads
 * while it maps. */
int arena_unlock(struct context *context)
{
    if (settings.plan == PLAN_OFF)
        return context_unlock(context);
    context_use(context);
    return NO_DEVICE;
}

void arena_relock(struct context *context, int held)
{
    if (settings.plan == PLAN_OFF)
        context_relock(context, held);
    else
        context_end_use(context);
}

bool arena_pause(void *user)
{
    struct context *context = ((struct source *)user)->context;
    context_use(context);
    bool goes_on = shim_pause();
    context_end_use(context);
    return goes_on;
}

CUresult arena_set_access(int device, uint64_t addr, uint64_t size, bool writable)
{
    CUmemAccessDesc access = {
        .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device},
        .flags = writable ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE : CU_MEM_ACCESS_FLAGS_PROT_READ,
    };
    return driver.cuMemSetAccess(addr, size, &access, 1);
}

static CUresult set_peer_access(const struct context *owner, uint64_t addr, uint64_t size,
                                bool writable)
{
    CUresult status = CUDA_SUCCESS;
    for (struct context *other = contexts; other && status == CUDA_SUCCESS; other = other->next)
        if (other->device != owner->device &&
            (settings.pool == POOL_AUTO || context_reaches(other, owner)))
            status = arena_set_access(other->device, addr, size, writable);
    return status;
}

CUresult arena_set_access_for_all(const struct context *owner, uint64_t addr, uint64_t size,
                                  bool writable)
{
    CUresult status = arena_set_access(owner->device, addr, size, writable);
    return status == CUDA_SUCCESS ? set_peer_access(owner, addr, size, writable) : status;
}

CUresult arena_share(const struct context *owner, int device)
{
    const struct addr_map *chunks = &owner->arena->chunks;
    CUresult status = CUDA_SUCCESS;
    size_t cursor = 0;
    for (uint64_t *size; status == CUDA_SUCCESS && (size = addr_map_next(chunks, &cursor));)
        if (*size && !addr_map_get(&owner->arena->host_copies, addr_map_key(size)))
            status = arena_set_access(device, addr_map_key(size), *size, true);
    return status;
}

void arenas_note_context(int device)
{
    for (const struct context *other = contexts; other; other = other->next) {
        if (other->device == device)
            continue;
        sharing_note("contexts on several GPUs");
        if (other->arena && settings.pool == POOL_AUTO)
            arena_share(other, device);
    }
}

/* Only the thread that is mapping touches `leftover_addr`, so this needs no lock. */
static CUresult unmap_leftover(struct arena_memory *arena)
{
    CUresult status = arena->leftover_bytes
                          ? driver.cuMemUnmap(arena->leftover_addr, arena->leftover_bytes)
                          : CUDA_SUCCESS;
    if (status == CUDA_SUCCESS)
        arena->leftover_bytes = 0;
    return status;
}

static CUresult unmap_if_failed(struct arena_memory *arena, CUresult status, uint64_t addr,
                                uint64_t size)
{
    if (status != CUDA_SUCCESS) {
        arena->leftover_addr = addr;
        arena->leftover_bytes = size;
        unmap_leftover(arena);
    }
    return status;
}

CUresult arena_map_handle(struct context *context, uint64_t addr, uint64_t size,
                          CUmemGenericAllocationHandle handle)
{
    CUresult status = driver.cuMemMap(addr, size, 0, handle, 0);
    if (status != CUDA_SUCCESS)
        return status;
    return unmap_if_failed(context->arena, arena_set_access_for_all(context, addr, size, true),
                           addr, size);
}

/* Needs no lock. The mapping keeps the memory alive, so the handle goes at once and unmapping frees
 * it. */
static CUresult map_new_memory(const struct context *context, uint64_t addr, uint64_t size)
{
    CUmemGenericAllocationHandle handle;
    CUresult status = unmap_leftover(context->arena);
    if (status == CUDA_SUCCESS)
        status = driver.cuMemCreate(&handle, size, &context->arena->properties, 0);
    if (status != CUDA_SUCCESS)
        return status;
    status = driver.cuMemMap(addr, size, 0, handle, 0);
    driver.cuMemRelease(handle);
    if (status != CUDA_SUCCESS)
        return status;
    return unmap_if_failed(context->arena, arena_set_access(context->device, addr, size, true),
                           addr, size);
}

CUresult arena_map_chunk(const struct context *context, uint64_t addr, uint64_t size)
{
    CUresult status = map_new_memory(context, addr, size);
    if (status != CUDA_SUCCESS)
        return status;
    return unmap_if_failed(context->arena, set_peer_access(context, addr, size, true), addr, size);
}

static void record_chunk(enum event_kind kind, const struct context *context, uint64_t addr,
                         uint64_t size)
{
    held_change(kind, &(struct allocation){.device = context->device}, addr, size);
}

int arena_map(void *user, uint64_t addr, uint64_t size)
{
    struct context *context = ((struct source *)user)->context;
    if (!device_admit(context->device, size))
        return POOL_NO_MEMORY;
    int held = arena_unlock(context);
    if (nvtx_is_on)
        nvtx_push(NVTX_GROW, size);
    CUresult status = map_new_memory(context, addr, size);
    if (nvtx_is_on)
        nvtx_pop();
    arena_relock(context, held);
    device_end_admission(context->device, size);
    if (status != CUDA_SUCCESS && status != CUDA_ERROR_OUT_OF_MEMORY &&
        settings.pool == POOL_AUTO && context->arena->chunks.count == 0)
        arena_give_up(context, "a driver that maps its chunks");
    if (status != CUDA_SUCCESS || shim_is_abandoned)
        return shim_is_abandoned ? NOT_POOLED : status;

    status = set_peer_access(context, addr, size, true);
    uint64_t *known = status == CUDA_SUCCESS ? addr_map_put(&context->arena->chunks, addr) : NULL;
    if (!known)
        return unmap_if_failed(context->arena, status ? status : CUDA_ERROR_OUT_OF_MEMORY, addr,
                               size);
    *known = size;
    record_chunk(EVENT_ACQUIRE, context, addr, size);
    return POOL_OK;
}

CUresult arena_unmap_chunk(uint64_t addr, uint64_t size)
{
    if (nvtx_is_on)
        nvtx_push(NVTX_TRIM, size);
    CUstreamCaptureMode mode = driver_relax();
    CUresult status = driver.cuMemUnmap(addr, size);
    driver_unrelax(mode);
    if (nvtx_is_on)
        nvtx_pop();
    return status;
}

/* False if the chunk is on the device. */
static bool drop_host_copy(struct context *context, uint64_t addr, uint64_t size)
{
    void **copy = addr_map_get(&context->arena->host_copies, addr);
    if (!copy)
        return false;
    munmap(*copy, size);
    addr_map_remove(&context->arena->host_copies, copy);
    devices[context->device].evicted_bytes -= size;
    return true;
}

int arena_unmap(void *user, uint64_t addr, uint64_t size)
{
    struct context *context = ((struct source *)user)->context;
    struct addr_map *chunks = &context->arena->chunks;
    *(uint64_t *)addr_map_get(chunks, addr) = 0; /* so that arena_share passes it over */
    devices[context->device].releasing++;
    bool was_evicted = drop_host_copy(context, addr, size);
    int held = arena_unlock(context);
    CUresult status = was_evicted ? CUDA_SUCCESS : arena_unmap_chunk(addr, size);
    arena_relock(context, held);
    devices[context->device].releasing--;
    if (shim_is_abandoned)
        return NOT_POOLED;
    uint64_t *known = addr_map_get(chunks, addr);
    *known = size;
    if (status == CUDA_SUCCESS) {
        addr_map_remove(chunks, known);
        record_chunk(EVENT_RELEASE, context, addr, size);
        releases_done++;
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
        if (!drop_host_copy(context, addr_map_key(size), *size))
            arena_unmap_chunk(addr_map_key(size), *size); /* a reset may have done it already */
        record_chunk(EVENT_RELEASE, context, addr_map_key(size), *size);
    }
    unmap_leftover(arena);
    releases_done++;
    arena_unreserve(arena);
    addr_map_clear(&arena->chunks);
    addr_map_clear(&arena->host_copies);
    addr_map_clear(&arena->events);
    free(arena);
    context->arena = NULL;
}
