/* Sets up a context's swapping arena, measures its link, and evicts for the driver's requests. */
#include <stdlib.h>

#include "base/clock.h"
#include "base/units.h"
#include "interpose/process/lock.h"
#include "interpose/swap/memory.h"
#include "trace/record/recorder.h"

/* Times a copy each way, and the mapping of host memory. */
static bool time_link(struct source *source, const struct frame frames[LOCATIONS])
{
    struct swap_memory *memory = source->context->swap;
    uint64_t start_ns = clock_now_ns();
    for (enum location to = 0; to < LOCATIONS; to++) {
        struct move move = {.bytes = memory->page_bytes, .from = &frames[!to], .to = &frames[to]};
        if (!driver_swap_backend.copy(source, &move))
            return false;
        if (!drain_device(source->context)) {
            driver.cuStreamSynchronize(memory->streams[to]); /* the frames are about to go */
            return false;
        }
    }
    uint64_t copied_ns = clock_now_ns();
    struct frame second = frames[ON_HOST];
    if (!frame_map_alias(source->context, &second))
        return false;
    struct swap_link *best = &memory->best_link;
    best->copy_ns = min_u64(best->copy_ns, (copied_ns - start_ns) / LOCATIONS);
    best->host_map_ns = min_u64(best->host_map_ns, clock_now_ns() - copied_ns);
    frame_unmap_alias(&second, memory->page_bytes);
    return true;
}

/* Other processes may be using the link, above all while they load data. So it is timed in each of
 * the first few profiled steps, and the best time counts. */
void swap_measure_link(struct context *context)
{
    enum { REPEATS = 3, MAX_TIMINGS = 4 };
    struct source *source = &context->sources[DEVICE_SOURCE];
    struct swap_memory *memory = context->swap;
    if (memory->link_timings == MAX_TIMINGS)
        return;
    memory->link_timings++;
    if (driver_swap_backend.available_bytes(source) < memory->page_bytes)
        swap_reclaim(source->pool, memory->page_bytes);
    struct frame frames[LOCATIONS] = {{.location = ON_DEVICE}, {.location = ON_HOST}};
    unsigned made = 0, repeats = 0;
    if (driver_swap_backend.available_bytes(source) >= memory->page_bytes)
        while (made < LOCATIONS && driver_swap_backend.create(source, &frames[made]))
            made++;
    while (made == LOCATIONS && repeats < REPEATS && time_link(source, frames))
        repeats++;
    while (made > 0)
        driver_swap_backend.destroy(source, &frames[--made]);
    if (repeats == 0)
        return;
    recorder_put(&(struct event){.kind = EVENT_LINK,
                                 .t_ns = clock_now_ns(),
                                 .size = memory->page_bytes,
                                 .device = context->device,
                                 .dur_ns = memory->best_link.copy_ns,
                                 .wait_ns = memory->best_link.host_map_ns});
}

struct pool *swap_open(struct source *source, int (*barrier)(void *user))
{
    struct context *context = source->context;
    struct pool_budget *budget = &devices[context->device].budget;
    if (!context->swap && !(context->swap = malloc(sizeof *context->swap)))
        return NULL;
    *context->swap = (struct swap_memory){
        .page_bytes = swap_page_bytes(min_u64(budget->capacity_bytes, settings.limit_bytes)),
        .mapped_pages = ADDR_MAP_OF(bool),
        .events = CONTEXT_EVENTS_EMPTY,
        .submitted_ns = clock_now_ns(),
        .min_drain_ns = UINT64_MAX,
        .best_link = {UINT64_MAX, UINT64_MAX},
    };
    const struct swap_config config = {context->swap->page_bytes, host_cap_bytes()};
    struct swap_backend backend = driver_swap_backend;
    backend.barrier = barrier;
    return swap_create(&settings, budget, &config, &backend, source);
}

bool swap_keep_for_tensors(void)
{
    shim_lock();
    const struct context *context = contexts;
    while (context && !context->swap)
        context = context->next;
    if (!context)
        settings.replace_torch = SWITCH_ON;
    shim_unlock();
    return !context;
}

/* The driver has destroyed its streams and events with the context. */
void swap_teardown(struct context *context)
{
    if (!context->swap)
        return;
    addr_map_clear(&context->swap->mapped_pages);
    addr_map_clear(&context->swap->events);
    free(context->swap);
    context->swap = NULL;
}

/* How much must be released for the request to fit; 0 if it never could. */
static uint64_t missing_bytes(int device, uint64_t bytes)
{
    if (bytes == 0 || bytes > min_u64(settings.limit_bytes, devices[device].budget.capacity_bytes))
        return 0;
    uint64_t free_bytes = device == device_current() ? device_free_bytes() : UINT64_MAX;
    return minus_or_zero(bytes, min_u64(free_bytes, device_headroom(device)));
}

void swap_make_room(int device, uint64_t bytes)
{
    for (const struct context *context = contexts; context; context = context->next) {
        struct pool *pool = swap_pool_of(context);
        uint64_t missing = pool && context->device == device ? missing_bytes(device, bytes) : 0;
        if (missing > 0)
            swap_reclaim(pool, missing);
    }
}

void swap_atfork_child(void)
{
    has_restricted_pages = false;
    submitting_threads = 0;
    host_atfork_child();
}
