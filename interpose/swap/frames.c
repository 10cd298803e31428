/* The driver's virtual memory calls as the swapping arena's backend. */
#include "base/clock.h"
#include "base/log.h"
#include "interpose/core/allocations.h"
#include "interpose/core/arena_backend.h"
#include "interpose/core/reclaim.h"
#include "interpose/swap/memory.h"
#include "trace/record/profiler/nvtx.h"

enum { GUESSED_BYTES_PER_NS = 20 }; /* until the link is measured */

/* `spill` can't make way later, so it leaves some of the limit to the driver. */
enum { KEPT_SHARE = 16 };
#define MOST_KEPT_BYTES (256 * MIB)

static struct context *context_for(void *user)
{
    return ((struct source *)user)->context;
}

/* Our calls run in the owner's context and can't harm a capture, and their time is not the
 * program's. */
struct visit {
    struct context *context;
    uint64_t start_ns;
    CUstreamCaptureMode mode;
    bool pushed;
};

static struct visit enter(void *user, enum nvtx_call range, uint64_t bytes)
{
    struct context *context = context_for(user);
    if (nvtx_is_on)
        nvtx_push(range, bytes);
    return (struct visit){context, clock_now_ns(), driver_relax(),
                          !context->closing && driver_current() != context->handle &&
                              driver.cuCtxPushCurrent_v2(context->handle) == CUDA_SUCCESS};
}

static bool leave(const struct visit *visit, bool succeeded)
{
    if (visit->pushed)
        driver_pop_context();
    driver_unrelax(visit->mode);
    visit->context->swap->own_ns += clock_now_ns() - visit->start_ns;
    if (nvtx_is_on)
        nvtx_pop();
    return succeeded;
}

static uint64_t page_bytes_of(void *user)
{
    return context_for(user)->swap->page_bytes;
}

static uint64_t device_room(void *user)
{
    const struct context *context = context_for(user);
    uint64_t headroom = device_headroom(context->device);
    if (settings.swap == SWAP_SPILL)
        headroom =
            minus_or_zero(headroom, min_u64(settings.limit_bytes / KEPT_SHARE, MOST_KEPT_BYTES));
    if (headroom < page_bytes_of(user))
        return headroom;
    uint64_t reserve_bytes =
        devices[context->device].budget.capacity_bytes / 100 * settings.reserve_percent;
    struct visit visit = enter(user, NVTX_GROW, 0);
    uint64_t free_bytes = device_free_bytes();
    leave(&visit, true);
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
    for (const bool *writable; (writable = addr_map_next(&memory->bound, &cursor));)
        if (arena_allow(device, addr_map_key(writable), memory->page_bytes, *writable) !=
            CUDA_SUCCESS)
            return CUDA_ERROR_OUT_OF_MEMORY;
    return CUDA_SUCCESS;
}

bool frame_open_window(const struct context *context, struct frame *frame)
{
    uint64_t bytes = context->swap->page_bytes;
    CUdeviceptr window;
    if (driver.cuMemAddressReserve(&window, bytes, 0, 0, 0) != CUDA_SUCCESS)
        return false;
    frame->window = window;
    if (driver.cuMemMap(window, bytes, 0, frame->handle, 0) == CUDA_SUCCESS) {
        if (arena_allow(context->device, window, bytes, true) == CUDA_SUCCESS)
            return true;
        driver.cuMemUnmap(window, bytes);
    }
    driver.cuMemAddressFree(window, bytes);
    return false;
}

void frame_close_window(const struct frame *frame, uint64_t bytes)
{
    driver.cuMemUnmap(frame->window, bytes);
    driver.cuMemAddressFree(frame->window, bytes);
}

/* Host memory comes from the NUMA node nearest to the device. */
static CUmemLocation location_of(enum side side, int device)
{
    int node = 0;
    if (side == ON_DEVICE)
        return (CUmemLocation){CU_MEM_LOCATION_TYPE_DEVICE, device};
    driver.cuDeviceGetAttribute(&node, CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID, device);
    return (CUmemLocation){CU_MEM_LOCATION_TYPE_HOST_NUMA, node < 0 ? 0 : node};
}

/* Not made capable of GPUDirect RDMA, so no other device can pin it and outlast a move. */
static bool make_frame(const struct context *context, struct frame *frame)
{
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .location = location_of(frame->side, context->device)};
    CUmemGenericAllocationHandle handle;
    if (driver.cuMemCreate(&handle, context->swap->page_bytes, &properties, 0) != CUDA_SUCCESS)
        return false;
    frame->handle = handle;
    if (frame_open_window(context, frame))
        return true;
    driver.cuMemRelease(handle);
    return false;
}

static void record_frame(enum event_kind kind, void *user, const struct frame *frame)
{
    struct allocation what = {.device = context_for(user)->device};
    if (frame->side == ON_HOST)
        what = (struct allocation){.device = NO_DEVICE, .memory = MEMORY_PINNED};
    held_change(kind, &what, frame->window, page_bytes_of(user));
}

static bool create(void *user, struct frame *frame)
{
    uint64_t host_bytes = frame->side == ON_HOST ? page_bytes_of(user) : 0;
    if (host_bytes > 0 && !host_take(host_bytes))
        return false;
    struct visit visit = enter(user, NVTX_GROW, page_bytes_of(user));
    bool made = make_frame(visit.context, frame);
    if (made) {
        allocation_retire_stale(frame->window);
        record_frame(EVENT_ACQUIRE, user, frame);
    } else {
        host_give_back(host_bytes);
    }
    return leave(&visit, made);
}

static void destroy(void *user, const struct frame *frame)
{
    uint64_t bytes = page_bytes_of(user);
    struct visit visit = enter(user, NVTX_TRIM, bytes);
    frame_close_window(frame, bytes);
    driver.cuMemRelease(frame->handle);
    host_give_back(frame->side == ON_HOST ? bytes : 0);
    record_frame(EVENT_RELEASE, user, frame);
    releases_done++;
    leave(&visit, true);
}

static bool bind(void *user, uint64_t addr, const struct frame *frame, bool writable)
{
    struct swap_memory *memory = context_for(user)->swap;
    bool *entry = addr_map_put(&memory->bound, addr);
    if (!entry)
        return false;
    *entry = writable;
    struct visit visit = enter(user, NVTX_REMAP, memory->page_bytes);
    bool mapped = driver.cuMemMap(addr, memory->page_bytes, 0, frame->handle, 0) == CUDA_SUCCESS;
    if (mapped &&
        arena_allow_in_reach(visit.context, addr, memory->page_bytes, writable) == CUDA_SUCCESS) {
        uint64_t *best_ns = &memory->best_link.host_bind_ns;
        if (frame->side == ON_HOST)
            *best_ns = min_u64(*best_ns, clock_now_ns() - visit.start_ns);
        return leave(&visit, true);
    }
    /* Also if mapping failed, which may be because an earlier try couldn't be undone. */
    driver.cuMemUnmap(addr, memory->page_bytes);
    addr_map_remove(&memory->bound, entry);
    static atomic_flag warned = ATOMIC_FLAG_INIT;
    if (!atomic_flag_test_and_set(&warned))
        log_error(
            "the driver couldn't map a page for swapping; if that lasts, using it will fault");
    return leave(&visit, false);
}

static bool unbind(void *user, uint64_t addr, const struct frame *frame)
{
    (void)frame;
    struct swap_memory *memory = context_for(user)->swap;
    struct visit visit = enter(user, NVTX_REMAP, memory->page_bytes);
    bool unmapped = driver.cuMemUnmap(addr, memory->page_bytes) == CUDA_SUCCESS;
    if (unmapped)
        addr_map_remove(&memory->bound, addr_map_get(&memory->bound, addr));
    return leave(&visit, unmapped);
}

static bool copy(void *user, const struct move *move)
{
    struct visit visit = enter(user, move->to->side == ON_HOST ? NVTX_OUT : NVTX_IN, move->bytes);
    CUstream *stream = &visit.context->swap->streams[move->to->side];
    /* A drain wouldn't cover a stream in another context. */
    if (!*stream && driver_current() == visit.context->handle &&
        driver.cuStreamCreate(stream, CU_STREAM_NON_BLOCKING) != CUDA_SUCCESS)
        *stream = NULL;
    if (move->background)
        has_restricted_pages = true;
    CUdeviceptr to = move->to->window + move->offset, from = move->from->window + move->offset;
    return leave(&visit, *stream && driver.cuMemcpyDtoDAsync_v2(to, from, move->bytes, *stream) ==
                                        CUDA_SUCCESS);
}

static bool mark(void *user)
{
    struct visit visit = enter(user, NVTX_WAIT, 0);
    return leave(&visit, drain_begin(visit.context));
}

static bool await(void *user)
{
    struct visit visit = enter(user, NVTX_WAIT, 0);
    return leave(&visit, drain_finish(visit.context));
}

static void moved(void *user, const struct move *move)
{
    recorder_put(&(struct event){
        .kind = move->to->side == ON_HOST ? EVENT_SWAP_OUT : EVENT_SWAP_IN,
        .t_ns = clock_now_ns(),
        .addr = move->addr + move->offset,
        .size = move->bytes,
        .device = context_for(user)->device,
        .flags = move->background ? 0 : FLAG_DEMAND,
    });
}

const struct swap_backend driver_frames = {
    .reserve = arena_reserve,
    .device_room = device_room,
    .link = page_link,
    .now_ns = now_ns,
    .create = create,
    .destroy = destroy,
    .bind = bind,
    .unbind = unbind,
    .copy = copy,
    .mark = mark,
    .await = await,
    .moved = moved,
};
