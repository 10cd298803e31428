/* Whether a context can have an arena, the kind of memory that it maps, and its address range. */
#include <stdlib.h>
#include <sys/resource.h>

#include "base/log.h"
#include "interpose/core/allocations.h"
#include "interpose/core/arena_backend.h"
#include "interpose/process/process.h"
#include "pool/size_class.h"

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

void arena_give_up(struct context *context, const char *need)
{
    static atomic_flag warned = ATOMIC_FLAG_INIT;
    context->arena_failed = true;
    if (!atomic_flag_test_and_set(&warned))
        (settings.pool == POOL_AUTO ? log_debug : log_error)("the arena needs %s; using fine",
                                                             need);
}

/* The fence serves frees that may not wait, such as those during a capture, also under `sync`. */
bool arena_open(struct context *context)
{
    if (context->arena || context->arena_failed)
        return !context->arena_failed;
    int device = context->device;
    if (!context->fence || !maps_whole_pages(device))
        arena_give_up(context, "a driver for CUDA 12.5 or later and a device that can map memory");
    else if (settings.pool == POOL_AUTO && !can_stand_in_for_driver(device))
        arena_give_up(context, "the control socket, peer access from every GPU and no ulimit -v");
    else
        context->arena = malloc(sizeof *context->arena);
    if (!context->arena)
        return false;
    *context->arena = (struct arena_memory){.chunks = ADDR_MAP_OF(uint64_t),
                                            .properties = chunk_properties(device),
                                            .host_copies = ADDR_MAP_OF(void *),
                                            .events = CONTEXT_EVENTS_EMPTY};
    return true;
}

int arena_reserve(void *user, uint64_t size, uint64_t *addr)
{
    struct context *context = ((struct source *)user)->context;
    struct arena_memory *arena = context->arena;
    CUdeviceptr base = 0;
    context_lock_all(context);
    if (!bitset_create(&arena->starts, size / DRIVER_ALIGNMENT) ||
        driver.cuMemAddressReserve(&base, size, DRIVER_PAGE_BYTES, 0, 0) != CUDA_SUCCESS ||
        !arena_ranges_add(context, base, size)) {
        if (base)
            driver.cuMemAddressFree(base, size);
        bitset_destroy(&arena->starts);
        arena_give_up(context, "more virtual addresses than the process may have (see ulimit -v)");
        return NOT_POOLED;
    }
    allocations_retire_stale_in((struct range){base, size});
    *addr = arena->addr = base;
    arena->bytes = size;
    return POOL_OK;
}

void arena_unreserve(struct arena_memory *arena)
{
    arena_ranges_remove(arena->addr);
    bitset_destroy(&arena->starts);
    if (arena->bytes > 0)
        driver.cuMemAddressFree(arena->addr, arena->bytes);
}
