/* The driver's virtual memory calls as the swapping arena's backend. */
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "interpose/allocations.h"
#include "interpose/arena_backend.h"
#include "interpose/reclaim.h"
#include "interpose/swap/memory.h"
#include "trace/nvtx.h"

/* `spill` can't make way later, so it leaves some of the limit for what must come from the driver.
 */
enum { KEPT_SHARE = 16 };
#define MOST_KEPT_BYTES (256 * MIB)

atomic_bool has_restricted_pages;
static bool unseen_writes_expected;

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
    CUcontext popped;
    if (visit->pushed)
        driver.cuCtxPopCurrent_v2(&popped);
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

static bool allow(int device, uint64_t addr, uint64_t bytes, bool writable)
{
    CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, device},
                              writable ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE
                                       : CU_MEM_ACCESS_FLAGS_PROT_READ};
    return driver.cuMemSetAccess(addr, bytes, &access, 1) == CUDA_SUCCESS;
}

static bool allow_all_in_reach(const struct context *owner, uint64_t addr, bool writable)
{
    bool allowed = true;
    for (const struct context *other = contexts; other; other = other->next)
        if (context_reaches(other, owner))
            allowed &= allow(other->device, addr, owner->swap->page_bytes, writable);
    return allowed;
}

CUresult swap_share(const struct context *owner, int device)
{
    const struct swap_memory *memory = owner->swap;
    size_t cursor = 0;
    for (const bool *writable; (writable = addr_map_next(&memory->bound, &cursor));)
        if (!allow(device, addr_map_key(writable), memory->page_bytes, *writable))
            return CUDA_ERROR_OUT_OF_MEMORY;
    return CUDA_SUCCESS;
}

static bool open_window(const struct context *context, struct frame *frame)
{
    uint64_t bytes = context->swap->page_bytes;
    CUdeviceptr window;
    if (driver.cuMemAddressReserve(&window, bytes, 0, 0, 0) != CUDA_SUCCESS)
        return false;
    frame->window = window;
    if (driver.cuMemMap(window, bytes, 0, frame->handle, 0) == CUDA_SUCCESS) {
        if (allow(context->device, window, bytes, true))
            return true;
        driver.cuMemUnmap(window, bytes);
    }
    driver.cuMemAddressFree(window, bytes);
    return false;
}

static void close_window(const struct frame *frame, uint64_t bytes)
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

static bool make_frame(const struct context *context, struct frame *frame)
{
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .location = location_of(frame->side, context->device)};
    CUmemGenericAllocationHandle handle;
    if (driver.cuMemCreate(&handle, context->swap->page_bytes, &properties, 0) != CUDA_SUCCESS)
        return false;
    frame->handle = handle;
    if (open_window(context, frame))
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
    if (made)
        record_frame(EVENT_ACQUIRE, user, frame);
    else
        host_give_back(host_bytes);
    return leave(&visit, made);
}

static void destroy(void *user, const struct frame *frame)
{
    uint64_t bytes = page_bytes_of(user);
    struct visit visit = enter(user, NVTX_TRIM, bytes);
    close_window(frame, bytes);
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
    if (mapped && allow_all_in_reach(visit.context, addr, writable))
        return leave(&visit, true);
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
    if (!*stream && driver.cuStreamCreate(stream, CU_STREAM_NON_BLOCKING) != CUDA_SUCCESS)
        *stream = NULL;
    if (move->background)
        has_restricted_pages = true;
    CUdeviceptr to = move->to->window + move->offset, from = move->from->window + move->offset;
    return leave(&visit, *stream && driver.cuMemcpyDtoDAsync_v2(to, from, move->bytes, *stream) ==
                                        CUDA_SUCCESS);
}

static bool drain(void *user)
{
    struct visit visit = enter(user, NVTX_WAIT, 0);
    return leave(&visit, swap_drain(visit.context));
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

/* Times a copy each way, and the mapping of host memory. */
static bool try_link(void *user, const struct frame frames[SIDES], struct event *link)
{
    uint64_t start_ns = clock_now_ns();
    for (enum side to = 0; to < SIDES; to++)
        if (!copy(user,
                  &(struct move){.bytes = link->size, .from = &frames[!to], .to = &frames[to]}) ||
            driver.cuStreamSynchronize(context_for(user)->swap->streams[to]) != CUDA_SUCCESS)
            return false;
    link->dur_ns = min_u64(link->dur_ns, (clock_now_ns() - start_ns) / SIDES);

    struct frame alias = frames[ON_HOST];
    start_ns = clock_now_ns();
    if (!open_window(context_for(user), &alias))
        return false;
    link->wait_ns = min_u64(link->wait_ns, clock_now_ns() - start_ns);
    close_window(&alias, link->size);
    return true;
}

/* The time to copy a page, from trials with two frames; a guess if they can't be had. */
static uint64_t measure_link(void *user)
{
    enum { GUESSED_BYTES_PER_NS = 20, TRIALS = 3 };
    struct event link = {.kind = EVENT_LINK,
                         .size = page_bytes_of(user),
                         .device = context_for(user)->device,
                         .dur_ns = UINT64_MAX,
                         .wait_ns = UINT64_MAX};
    struct frame frames[SIDES] = {{.side = ON_DEVICE}, {.side = ON_HOST}};
    unsigned made = 0, trials = 0;
    if (device_room(user) >= link.size)
        while (made < SIDES && create(user, &frames[made]))
            made++;
    while (made == SIDES && trials < TRIALS && try_link(user, frames, &link))
        trials++;
    while (made > 0)
        destroy(user, &frames[--made]);
    if (trials == 0)
        return link.size / GUESSED_BYTES_PER_NS;
    link.t_ns = clock_now_ns();
    recorder_put(&link);
    return link.dur_ns;
}

struct pool *swap_open(struct source *source, int (*barrier)(void *user))
{
    struct context *context = source->context;
    struct pool_budget *budget = &devices[context->device].budget;
    if (!context->swap && !(context->swap = malloc(sizeof *context->swap)))
        return NULL;
    *context->swap = (struct swap_memory){
        .page_bytes = swap_page_bytes(min_u64(budget->capacity_bytes, settings.limit_bytes)),
        .bound = ADDR_MAP_OF(bool),
        .marks = ADDR_MAP_OF(CUevent),
        .submitted_ns = clock_now_ns(),
        .least_drain_ns = UINT64_MAX,
    };
    const struct swap_shape shape = {context->swap->page_bytes, host_cap_bytes(),
                                     settings.swap == SWAP_AUTO ? measure_link(source) : 0};
    const struct swap_backend backend = {arena_reserve, barrier, device_room, create, destroy,
                                         bind,          unbind,  copy,        drain,  moved};
    struct pool *pool = swap_create(&settings, budget, &shape, &backend, source);
    if (pool && unseen_writes_expected)
        swap_stay_in_foreground(pool);
    return pool;
}

/* Its streams and events have gone with the context. */
void swap_bury(struct context *context)
{
    if (!context->swap)
        return;
    addr_map_clear(&context->swap->bound);
    addr_map_clear(&context->swap->marks);
    free(context->swap);
    context->swap = NULL;
}

/* NCCL's kernels get the addresses that they write from queues in memory. */
void swap_make_way(int device, uint64_t bytes, enum owner owner)
{
    unseen_writes_expected |= owner == OWNER_NCCL;
    for (const struct context *context = contexts; context; context = context->next) {
        struct pool *pool = swap_pool_of(context);
        if (pool && unseen_writes_expected)
            swap_stay_in_foreground(pool);
        if (pool && context->device == device && bytes <= settings.limit_bytes &&
            bytes > device_headroom(device))
            swap_shed(pool, bytes - device_headroom(device));
    }
}

void swap_forget_parent(void)
{
    has_restricted_pages = false;
    submitting_threads = 0;
    host_forget_parent();
}
