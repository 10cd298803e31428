#include "interpose/core/arena_backend.h"

#include <stdlib.h>
#include <sys/resource.h>

#include "base/log.h"
#include "interpose/core/allocations.h"
#include "interpose/process/process.h"
#include "interpose/process/sharing.h"
#include "pool/size_class.h"
#include "trace/record/profiler/nvtx.h"

enum { MAX_ARENAS = 64 };

/* The reserved ranges, for arena_has. A slot is empty while its `bytes` is 0. */
static struct {
    _Atomic uint64_t addr, bytes;
} ranges[MAX_ARENAS];
static atomic_uint range_count;

bool arena_has(uint64_t addr)
{
    for (unsigned i = 0, count = range_count; i < count; i++) {
        uint64_t bytes = ranges[i].bytes;
        if (addr - ranges[i].addr < bytes)
            return true;
    }
    return false;
}

void arenas_atfork_child(void)
{
    for (; range_count > 0; range_count--)
        ranges[range_count - 1].bytes = 0;
}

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

static bool has_attribute(int device, CUdevice_attribute attribute)
{
    int value = 0;
    return driver.cuDeviceGetAttribute(&value, attribute, device) == CUDA_SUCCESS && value;
}

/* Asks for all that cuMemAlloc's memory can do: IPC, RDMA and hardware decompression. */
static CUmemAllocationProp chunk_properties(int device)
{
    CUmemAllocationProp properties = memory_on(device);
    if (has_attribute(device, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED))
        properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    properties.allocFlags.gpuDirectRDMACapable =
        has_attribute(device, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED);
    if (has_attribute(device, CU_DEVICE_ATTRIBUTE_MEM_DECOMPRESS_ALGORITHM_MASK))
        properties.allocFlags.usage = CU_MEM_CREATE_USAGE_HW_DECOMPRESS;
    return properties;
}

static bool all_devices_can_reach(int device)
{
    int count = 0, can = driver.cuDeviceGetCount(&count) == CUDA_SUCCESS;
    for (int other = 0; can && other < count; other++)
        if (other != device && driver.cuDeviceCanAccessPeer(&can, other, device) != CUDA_SUCCESS)
            return false;
    return can;
}

/* `auto` takes the arena only if it can do whatever the program may later ask of a block, and its
 * range of several times the device's size counts against no `ulimit -v`. */
static bool can_stand_in_for_driver(int device)
{
    struct rlimit addresses;
    return devices[device].has_socket && chunk_properties(device).requestedHandleTypes &&
           all_devices_can_reach(device) && getrlimit(RLIMIT_AS, &addresses) == 0 &&
           addresses.rlim_cur == RLIM_INFINITY;
}

static void give_up(struct context *context, const char *need)
{
    static bool warned;
    context->arena_failed = true;
    if (!warned)
        (settings.pool == POOL_AUTO ? log_debug
                                    : log_error)("MEMPOOL_POOL=arena needs %s; using fine", need);
    warned = true;
}

/* The fence serves frees that may not wait, such as those during a capture, also under `sync`. */
bool arena_open(struct context *context)
{
    if (context->arena || context->arena_failed)
        return !context->arena_failed;
    int device = context->device;
    if (!context->fence || !maps_whole_pages(device))
        give_up(context, "a driver for CUDA 12.5 or later and a device that can map memory");
    else if (settings.pool == POOL_AUTO && !can_stand_in_for_driver(device))
        give_up(context, "the control socket, peer access from every GPU and no ulimit -v");
    else
        context->arena = malloc(sizeof *context->arena);
    if (!context->arena)
        return false;
    *context->arena = (struct arena_memory){.chunks = ADDR_MAP_OF(uint64_t),
                                            .properties = chunk_properties(device),
                                            .events = CONTEXT_EVENTS_EMPTY};
    context->arena->handle_types = context->arena->properties.requestedHandleTypes;
    return true;
}

int arena_reserve(void *user, uint64_t size, uint64_t *addr)
{
    struct context *context = ((struct source *)user)->context;
    struct arena_memory *arena = context->arena;
    unsigned slot = 0;
    while (slot < MAX_ARENAS && ranges[slot].bytes)
        slot++;
    CUdeviceptr base;
    if (slot == MAX_ARENAS || !bitset_create(&arena->starts, size / DRIVER_ALIGNMENT) ||
        driver.cuMemAddressReserve(&base, size, DRIVER_PAGE_BYTES, 0, 0) != CUDA_SUCCESS) {
        bitset_destroy(&arena->starts);
        give_up(context, "more virtual addresses than the process may have (see ulimit -v)");
        return NOT_POOLED;
    }
    ranges[slot].addr = *addr = arena->addr = base;
    ranges[slot].bytes = arena->bytes = size;
    range_count = max_u64(range_count, slot + 1);
    return POOL_OK;
}

/* A plan's code is not open to other calls in mid-step. */
void arena_unlock(struct context *context)
{
    context_use(context);
    if (settings.plan == PLAN_OFF)
        shim_unlock();
}

void arena_relock(struct context *context)
{
    if (settings.plan == PLAN_OFF)
        shim_lock();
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

CUresult arena_allow(int device, uint64_t addr, uint64_t size, bool writable)
{
    CUmemAccessDesc access = {memory_on(device).location, writable
                                                              ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE
                                                              : CU_MEM_ACCESS_FLAGS_PROT_READ};
    return driver.cuMemSetAccess(addr, size, &access, 1);
}

static CUresult allow_peers(const struct context *owner, uint64_t addr, uint64_t size,
                            bool writable)
{
    CUresult status = CUDA_SUCCESS;
    for (struct context *other = contexts; other && status == CUDA_SUCCESS; other = other->next)
        if (other->device != owner->device &&
            (settings.pool == POOL_AUTO || context_reaches(other, owner)))
            status = arena_allow(other->device, addr, size, writable);
    return status;
}

CUresult arena_allow_in_reach(const struct context *owner, uint64_t addr, uint64_t size,
                              bool writable)
{
    CUresult status = arena_allow(owner->device, addr, size, writable);
    return status == CUDA_SUCCESS ? allow_peers(owner, addr, size, writable) : status;
}

CUresult arena_share(const struct context *owner, int device)
{
    const struct addr_map *chunks = &owner->arena->chunks;
    CUresult status = CUDA_SUCCESS;
    size_t cursor = 0;
    for (uint64_t *size; status == CUDA_SUCCESS && (size = addr_map_next(chunks, &cursor));)
        status = *size ? arena_allow(device, addr_map_key(size), *size, true) : status;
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

/* Only the thread that is mapping uses the stray mapping, so that needs no lock. */
static CUresult undo_stray(struct arena_memory *arena)
{
    CUresult status = arena->stray_bytes ? driver.cuMemUnmap(arena->stray_addr, arena->stray_bytes)
                                         : CUDA_SUCCESS;
    if (status == CUDA_SUCCESS)
        arena->stray_bytes = 0;
    return status;
}

static CUresult unmap_if_failed(struct arena_memory *arena, CUresult status, uint64_t addr,
                                uint64_t size)
{
    if (status != CUDA_SUCCESS) {
        arena->stray_addr = addr;
        arena->stray_bytes = size;
        undo_stray(arena);
    }
    return status;
}

CUresult arena_map_handle(struct context *context, uint64_t addr, uint64_t size,
                          CUmemGenericAllocationHandle handle)
{
    CUresult status = driver.cuMemMap(addr, size, 0, handle, 0);
    if (status != CUDA_SUCCESS)
        return status;
    return unmap_if_failed(context->arena, arena_allow_in_reach(context, addr, size, true), addr,
                           size);
}

/* Needs no lock. The mapping keeps the memory alive, so the handle goes at once and unmapping frees
 * it. */
static CUresult map_new_memory(const struct context *context, uint64_t addr, uint64_t size)
{
    CUmemGenericAllocationHandle handle;
    CUresult status = undo_stray(context->arena);
    if (status == CUDA_SUCCESS)
        status = driver.cuMemCreate(&handle, size, &context->arena->properties, 0);
    if (status != CUDA_SUCCESS)
        return status;
    status = driver.cuMemMap(addr, size, 0, handle, 0);
    driver.cuMemRelease(handle);
    if (status != CUDA_SUCCESS)
        return status;
    return unmap_if_failed(context->arena, arena_allow(context->device, addr, size, true), addr,
                           size);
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
    arena_unlock(context);
    if (nvtx_is_on)
        nvtx_push(NVTX_GROW, size);
    CUresult status = map_new_memory(context, addr, size);
    if (nvtx_is_on)
        nvtx_pop();
    arena_relock(context);
    device_settle(context->device, size);
    if (status != CUDA_SUCCESS || shim_is_abandoned)
        return shim_is_abandoned ? NOT_POOLED : status;

    status = allow_peers(context, addr, size, true);
    uint64_t *known = status == CUDA_SUCCESS ? addr_map_put(&context->arena->chunks, addr) : NULL;
    if (!known)
        return unmap_if_failed(context->arena, status ? status : CUDA_ERROR_OUT_OF_MEMORY, addr,
                               size);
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
    return status;
}

int arena_unmap(void *user, uint64_t addr, uint64_t size)
{
    struct context *context = ((struct source *)user)->context;
    struct addr_map *chunks = &context->arena->chunks;
    *(uint64_t *)addr_map_get(chunks, addr) = 0; /* so that arena_share passes it over */
    devices[context->device].releasing++;
    arena_unlock(context);
    CUresult status = unmap_memory(addr, size);
    arena_relock(context);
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
        unmap_memory(addr_map_key(size), *size); /* a reset may have done it already */
        record_chunk(EVENT_RELEASE, context, addr_map_key(size), *size);
    }
    undo_stray(arena);
    releases_done++;
    for (unsigned i = 0; i < range_count; i++)
        if (ranges[i].addr == arena->addr)
            ranges[i].bytes = 0;
    bitset_destroy(&arena->starts);
    if (arena->bytes > 0)
        driver.cuMemAddressFree(arena->addr, arena->bytes);
    addr_map_clear(&arena->chunks);
    addr_map_clear(&arena->events);
    free(arena);
    context->arena = NULL;
}
