/* A context's swapping arena: opening it, measuring its link, and its end. */
#include <stdlib.h>

#include "base/clock.h"
#include "base/units.h"
#include "interpose/swap/memory.h"
#include "trace/recorder.h"

enum { GUESSED_BYTES_PER_NS = 20 }; /* until the link is measured */

static bool unseen_writes_expected;

/* Times a copy each way, and the mapping of host memory. */
static bool try_link(struct source *source, const struct frame frames[SIDES], struct event *link)
{
    uint64_t start_ns = clock_now_ns();
    for (enum side to = 0; to < SIDES; to++)
        if (!driver_frames.copy(
                source,
                &(struct move){.bytes = link->size, .from = &frames[!to], .to = &frames[to]}) ||
            !swap_drain(source->context))
            return false;
    link->dur_ns = min_u64(link->dur_ns, (clock_now_ns() - start_ns) / SIDES);

    struct frame alias = frames[ON_HOST];
    start_ns = clock_now_ns();
    if (!frame_open_window(source->context, &alias))
        return false;
    link->wait_ns = min_u64(link->wait_ns, clock_now_ns() - start_ns);
    frame_close_window(&alias, link->size);
    return true;
}

/* In the recorded step rather than at the start, when other processes are likely to be loading. */
void swap_measure_link(struct context *context)
{
    enum { TRIALS = 3 };
    struct source *source = &context->sources[DEVICE_SOURCE];
    if (context->swap->link_measured)
        return;
    context->swap->link_measured = true;
    if (driver_frames.device_room(source) < context->swap->page_bytes)
        swap_shed(source->pool, context->swap->page_bytes);
    struct event link = {.kind = EVENT_LINK,
                         .size = source->context->swap->page_bytes,
                         .device = source->context->device,
                         .dur_ns = UINT64_MAX,
                         .wait_ns = UINT64_MAX};
    struct frame frames[SIDES] = {{.side = ON_DEVICE}, {.side = ON_HOST}};
    unsigned made = 0, trials = 0;
    if (driver_frames.device_room(source) >= link.size)
        while (made < SIDES && driver_frames.create(source, &frames[made]))
            made++;
    while (made == SIDES && trials < TRIALS && try_link(source, frames, &link))
        trials++;
    while (made > 0)
        driver_frames.destroy(source, &frames[--made]);
    if (trials == 0)
        return;
    link.t_ns = clock_now_ns();
    recorder_put(&link);
    swap_set_link(source->pool, link.dur_ns);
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
                                     context->swap->page_bytes / GUESSED_BYTES_PER_NS};
    struct swap_backend backend = driver_frames;
    backend.barrier = barrier;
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

/* 0 also for a request that could never fit. */
static uint64_t missing_bytes(int device, uint64_t bytes)
{
    if (bytes == 0 || bytes > min_u64(settings.limit_bytes, devices[device].budget.capacity_bytes))
        return 0;
    uint64_t free_bytes = device == device_current() ? device_free_bytes() : UINT64_MAX;
    return minus_or_zero(bytes, min_u64(free_bytes, device_headroom(device)));
}

/* NCCL's kernels get the addresses that they write from queues in memory. */
void swap_make_way(int device, uint64_t bytes, enum owner owner)
{
    unseen_writes_expected |= owner == OWNER_NCCL;
    for (const struct context *context = contexts; context; context = context->next) {
        struct pool *pool = swap_pool_of(context);
        if (pool && unseen_writes_expected)
            swap_stay_in_foreground(pool);
        uint64_t missing = pool && context->device == device ? missing_bytes(device, bytes) : 0;
        if (missing > 0)
            swap_shed(pool, missing);
    }
}

void swap_forget_parent(void)
{
    has_restricted_pages = false;
    submitting_threads = 0;
    host_forget_parent();
}
