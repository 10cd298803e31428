/* A context's swapping arena: opening it, measuring its link, and its end. */
#include <stdlib.h>

#include "base/clock.h"
#include "base/units.h"
#include "interpose/swap/memory.h"
#include "trace/record/recorder.h"

static bool unseen_writes_expected;

/* Times a copy each way, and the mapping of host memory. */
static bool try_link(struct source *source, const struct frame frames[SIDES])
{
    struct swap_memory *memory = source->context->swap;
    uint64_t start_ns = clock_now_ns();
    for (enum side to = 0; to < SIDES; to++) {
        struct move move = {.bytes = memory->page_bytes, .from = &frames[!to], .to = &frames[to]};
        if (!driver_frames.copy(source, &move))
            return false;
        if (!swap_drain(source->context)) {
            driver.cuStreamSynchronize(memory->streams[to]); /* the frames are about to go */
            return false;
        }
    }
    uint64_t copied_ns = clock_now_ns();
    struct frame alias = frames[ON_HOST];
    if (!frame_open_window(source->context, &alias))
        return false;
    struct swap_link *best = &memory->best_link;
    best->copy_ns = min_u64(best->copy_ns, (copied_ns - start_ns) / SIDES);
    best->host_bind_ns = min_u64(best->host_bind_ns, clock_now_ns() - copied_ns);
    frame_close_window(&alias, memory->page_bytes);
    return true;
}

/* Other processes may be using the link, above all while they load. So it is timed in each of the
 * first few recorded steps, and the best time counts. */
void swap_measure_link(struct context *context)
{
    enum { TRIALS = 3, MOST_TIMINGS = 4 };
    struct source *source = &context->sources[DEVICE_SOURCE];
    struct swap_memory *memory = context->swap;
    if (memory->link_timings == MOST_TIMINGS)
        return;
    memory->link_timings++;
    if (driver_frames.device_room(source) < memory->page_bytes)
        swap_shed(source->pool, memory->page_bytes);
    struct frame frames[SIDES] = {{.side = ON_DEVICE}, {.side = ON_HOST}};
    unsigned made = 0, trials = 0;
    if (driver_frames.device_room(source) >= memory->page_bytes)
        while (made < SIDES && driver_frames.create(source, &frames[made]))
            made++;
    while (made == SIDES && trials < TRIALS && try_link(source, frames))
        trials++;
    while (made > 0)
        driver_frames.destroy(source, &frames[--made]);
    if (trials == 0)
        return;
    recorder_put(&(struct event){.kind = EVENT_LINK,
                                 .t_ns = clock_now_ns(),
                                 .size = memory->page_bytes,
                                 .device = context->device,
                                 .dur_ns = memory->best_link.copy_ns,
                                 .wait_ns = memory->best_link.host_bind_ns});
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
        .events = CONTEXT_EVENTS_EMPTY,
        .submitted_ns = clock_now_ns(),
        .least_drain_ns = UINT64_MAX,
        .best_link = {UINT64_MAX, UINT64_MAX},
    };
    const struct swap_shape shape = {context->swap->page_bytes, host_cap_bytes()};
    struct swap_backend backend = driver_frames;
    backend.barrier = barrier;
    struct pool *pool = swap_create(&settings, budget, &shape, &backend, source);
    if (pool && unseen_writes_expected)
        swap_stay_in_foreground(pool);
    return pool;
}

/* Its streams and events have gone with the context. */
void swap_teardown(struct context *context)
{
    if (!context->swap)
        return;
    addr_map_clear(&context->swap->bound);
    addr_map_clear(&context->swap->events);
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

void swap_atfork_child(void)
{
    has_restricted_pages = false;
    submitting_threads = 0;
    host_atfork_child();
}
