/* The swapping arena's backend, on CUDA's virtual memory calls (cuMemCreate, cuMemMap). */
#include "base/clock.h"
#include "base/log.h"
#include "interpose/core/allocations.h"
#include "interpose/core/arena_backend.h"
#include "interpose/core/reclaim.h"
#include "interpose/swap/memory.h"
#include "trace/record/profiler/nvtx.h"

enum { GUESSED_BYTES_PER_NS = 20 }; /* until the link is measured */

/* `spill` never evicts, so it leaves some of the limit for what the driver allocates. */
enum { KEPT_SHARE = 16 };
#define MAX_KEPT_BYTES (256 * MIB)

static struct context *context_for(void *user)
{
    return ((struct source *)user)->context;
}

/* Brackets our driver calls: they run in the owner's context and in relaxed capture mode, and their
 * time counts as our overhead. */
struct call_scope {
    struct context *context;
    uint64_t start_ns;
    CUstreamCaptureMode mode;
    bool pushed;
};

static struct call_scope enter(void *user, enum nvtx_call range, uint64_t bytes)
{
    struct context *context = context_for(user);
    if (nvtx_is_on)
        nvtx_push(range, bytes);
    return (struct call_scope){context, clock_now_ns(), driver_relax(),
                               !context->closing && driver_current() != context->handle &&
                                   driver.cuCtxPushCurrent_v2(context->handle) == CUDA_SUCCESS};
}

static bool leave(const struct call_scope *scope, bool succeeded)
{
    if (scope->pushed)
        driver_pop_context();
    driver_unrelax(scope->mode);
    scope->context->swap->overhead_ns += clock_now_ns() - scope->start_ns;
    if (nvtx_is_on)
        nvtx_pop();
    return succeeded;
}

static uint64_t page_bytes_of(void *user)
{
    return context_for(user)->swap->page_bytes;
}

static uint64_t available_bytes(void *user)
{
    const struct context *context = context_for(user);
    uint64_t headroom = device_headroom(context->device);
    if (settings.swap == SWAP_SPILL)
        headroom =
            minus_or_zero(headroom, min_u64(settings.limit_bytes / KEPT_SHARE, MAX_KEPT_BYTES));
    if (headroom < page_bytes_of(user))
        return headroom;
    uint64_t reserve_bytes =
        devices[context->device].budget.capacity_bytes / 100 * settings.reserve_percent;
    struct call_scope scope = enter(user, NVTX_GROW, 0);
    uint64_t free_bytes = device_free_bytes();
    leave(&scope, true);
    return min_u64(headroom, minus_or_zero(free_bytes, reserve_bytes));
}

static struct swap_link page_link(void *user)
{
    const struct swap_memory *memory = context_for(user)->swap;
    if (memory->best_link.copy_ns == UINT64_MAX)
        return (struct swap_link){.copy_ns = memory->page_bytes / GUESSED_BYTES_PER_NS};
    return memory->best_link;
}

static uint64_t now_ns(void *user)
{
    (void)user;
    return clock_now_ns();
}

CUresult swap_share(const struct context *owner, int device)
{
    const struct swap_memory *memory = owner->swap;
    size_t cursor = 0;
    for (const bool *writable; (writable = addr_map_next(&memory->mapped_pages, &cursor));)
        if (arena_set_access(device, addr_map_key(writable), memory->page_bytes, *writable) !=
            CUDA_SUCCESS)
            return CUDA_ERROR_OUT_OF_MEMORY;
    return CUDA_SUCCESS;
}

bool frame_map_alias(const struct context *context, struct frame *frame)
{
    uint64_t bytes = context->swap->page_bytes;
    CUdeviceptr alias;
    if (driver.cuMemAddressReserve(&alias, bytes, 0, 0, 0) != CUDA_SUCCESS)
        return false;
    frame->alias = alias;
    if (driver.cuMemMap(alias, bytes, 0, frame->handle, 0) == CUDA_SUCCESS) {
        if (arena_set_access(context->device, alias, bytes, true) == CUDA_SUCCESS)
            return true;
        driver.cuMemUnmap(alias, bytes);
    }
    driver.cuMemAddressFree(alias, bytes);
    return false;
}

void frame_unmap_alias(const struct frame *frame, uint64_t bytes)
{
    driver.cuMemUnmap(frame->alias, bytes);
    driver.cuMemAddressFree(frame->alias, bytes);
}

/* Host memory comes from the NUMA node nearest to the device. */
static CUmemLocation cuda_location(enum location location, int device)
{
    int node = 0;
    if (location == ON_DEVICE)
        return (CUmemLocation){CU_MEM_LOCATION_TYPE_DEVICE, device};
    driver.cuDeviceGetAttribute(&node, CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID, device);
    return (CUmemLocation){CU_MEM_LOCATION_TYPE_HOST_NUMA, node < 0 ? 0 : node};
}

/* Without gpuDirectRDMACapable, so that no network card can pin the frame across a move. */
static bool make_frame(const struct context *context, struct frame *frame)
{
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .location = cuda_location(frame->location, context->device)};
    CUmemGenericAllocationHandle handle;
    if (driver.cuMemCreate(&handle, context->swap->page_bytes, &properties, 0) != CUDA_SUCCESS)
        return false;
    frame->handle = handle;
    if (frame_map_alias(context, frame))
        return true;
    driver.cuMemRelease(handle);
    return false;
}

static void record_frame(enum event_kind kind, void *user, const struct frame *frame)
{
    struct allocation what = {.device = context_for(user)->device};
    if (frame->location == ON_HOST)
        what = (struct allocation){.device = NO_DEVICE, .memory = MEMORY_PINNED};
    held_change(kind, &what, frame->alias, page_bytes_of(user));
}

static bool create(void *user, struct frame *frame)
{
    uint64_t host_bytes = frame->location == ON_HOST ? page_bytes_of(user) : 0;
    if (host_bytes > 0 && !host_acquire(host_bytes))
        return false;
    struct call_scope scope = enter(user, NVTX_GROW, page_bytes_of(user));
    bool made = make_frame(scope.context, frame);
    if (made) {
        allocation_retire_stale(frame->alias);
        record_frame(EVENT_ACQUIRE, user, frame);
    } else {
        host_release(host_bytes);
    }
    return leave(&scope, made);
}

static void destroy(void *user, const struct frame *frame)
{
    uint64_t bytes = page_bytes_of(user);
    struct call_scope scope = enter(user, NVTX_TRIM, bytes);
    frame_unmap_alias(frame, bytes);
    driver.cuMemRelease(frame->handle);
    host_release(frame->location == ON_HOST ? bytes : 0);
    record_frame(EVENT_RELEASE, user, frame);
    releases_done++;
    leave(&scope, true);
}

static bool map(void *user, uint64_t addr, const struct frame *frame, bool writable)
{
    struct swap_memory *memory = context_for(user)->swap;
    bool *entry = addr_map_put(&memory->mapped_pages, addr);
    if (!entry)
        return false;
    *entry = writable;
    struct call_scope scope = enter(user, NVTX_REMAP, memory->page_bytes);
    bool mapped = driver.cuMemMap(addr, memory->page_bytes, 0, frame->handle, 0) == CUDA_SUCCESS;
    if (mapped && arena_set_access_for_all(scope.context, addr, memory->page_bytes, writable) ==
                      CUDA_SUCCESS) {
        uint64_t *best_ns = &memory->best_link.host_map_ns;
        if (frame->location == ON_HOST)
            *best_ns = min_u64(*best_ns, clock_now_ns() - scope.start_ns);
        return leave(&scope, true);
    }
    /* Even if cuMemMap failed: the cause may be an earlier mapping that couldn't be undone. */
    driver.cuMemUnmap(addr, memory->page_bytes);
    addr_map_remove(&memory->mapped_pages, entry);
    static atomic_flag warned = ATOMIC_FLAG_INIT;
    if (!atomic_flag_test_and_set(&warned))
        log_error("the driver couldn't map a swapped page; until it can, an access to it faults");
    return leave(&scope, false);
}

static bool unmap(void *user, uint64_t addr, const struct frame *frame)
{
    (void)frame;
    struct swap_memory *memory = context_for(user)->swap;
    struct call_scope scope = enter(user, NVTX_REMAP, memory->page_bytes);
    bool unmapped = driver.cuMemUnmap(addr, memory->page_bytes) == CUDA_SUCCESS;
    if (unmapped)
        addr_map_remove(&memory->mapped_pages, addr_map_get(&memory->mapped_pages, addr));
    return leave(&scope, unmapped);
}

static bool copy(void *user, const struct move *move)
{
    struct call_scope scope =
        enter(user, move->to->location == ON_HOST ? NVTX_OUT : NVTX_IN, move->bytes);
    CUstream *stream = &scope.context->swap->streams[move->to->location];
    /* A drain wouldn't cover a stream in another context. */
    if (!*stream && driver_current() == scope.context->handle &&
        driver.cuStreamCreate(stream, CU_STREAM_NON_BLOCKING) != CUDA_SUCCESS)
        *stream = NULL;
    if (move->background)
        has_restricted_pages = true;
    CUdeviceptr to = move->to->alias + move->offset, from = move->from->alias + move->offset;
    return leave(&scope, *stream && driver.cuMemcpyDtoDAsync_v2(to, from, move->bytes, *stream) ==
                                        CUDA_SUCCESS);
}

static bool record_event(void *user)
{
    struct call_scope scope = enter(user, NVTX_WAIT, 0);
    return leave(&scope, drain_begin(scope.context));
}

static bool wait_event(void *user)
{
    struct call_scope scope = enter(user, NVTX_WAIT, 0);
    return leave(&scope, drain_finish(scope.context));
}

static void moved(void *user, const struct move *move)
{
    recorder_put(&(struct event){
        .kind = move->to->location == ON_HOST ? EVENT_SWAP_OUT : EVENT_SWAP_IN,
        .t_ns = clock_now_ns(),
        .addr = move->addr + move->offset,
        .size = move->bytes,
        .device = context_for(user)->device,
        .flags = move->background ? 0 : FLAG_DEMAND,
    });
}

const struct swap_backend driver_swap_backend = {
    .reserve = arena_reserve,
    .available_bytes = available_bytes,
    .link = page_link,
    .now_ns = now_ns,
    .create = create,
    .destroy = destroy,
    .map = map,
    .unmap = unmap,
    .copy = copy,
    .record_event = record_event,
    .wait_event = wait_event,
    .moved = moved,
};
