/* Times the background evictions and prefetches. They go in batches, each chosen from a new
 * forecast. To end a batch we record an event, wait for it and remap the pages. The host runs ahead
 * of the device, so we do that once enough work is queued, by the profiled times, to keep the
 * device busy until the copies finish. */
#include "pool/swap/forecast.h"

enum {
    POLLS_PER_STEP = 64, /* forecasts, while nothing is moving */
    MAX_FRAGMENTED_SHARE = 4,
    DECAY_STEPS = 2, /* for the estimate of fragmentation to fall by a page */
};

/* Work to queue after the event, so that the device stays busy while the host remaps pages. */
#define OVERLAP_NS (2 * NS_PER_MS)

bool schedule_is_active(const struct swap *swap)
{
    return swap->pattern.phase == PHASE_PREDICTING && !swap->on_demand_only;
}

/* Whether a page may be unmapped while kernels that don't reference it run. */
static bool may_remap_while_busy(const struct swap *swap)
{
    return swap->pool.options.swap_unseen == UNSEEN_FAULT;
}

static void begin_moves(struct swap *swap, const struct batch *batch)
{
    for (unsigned i = 0; i < batch->count && move_begin(swap, batch->pages[i], true); i++)
        continue;
}

/* An evicted page can't be written, so its prefetch can start before the event completes, which
 * keeps the link busy between batches. But copies slow cuMemMap down, and a drained device waits
 * for that, so we start early only if the device keeps running or prefetches are late. */
static bool record_batch_end(struct swap *swap)
{
    if (!swap_record_event(swap))
        return false;
    struct forecast forecast;
    forecast_begin(swap, &forecast, swap->completed);
    if (!may_remap_while_busy(swap) && !forecast_prefetches_are_late(swap, &forecast))
        return true;
    forecast_choose_prefetches(swap, &forecast);
    struct batch *batch = &forecast.to[ON_DEVICE];
    for (unsigned i = 0; i < batch->count; i++)
        if (batch->pages[i]->access == READ_WRITE)
            batch->count = i;
    frames_reclaim(swap, batch->count);
    begin_moves(swap, batch);
    moves_submit(swap, ON_DEVICE, UINT64_MAX);
    return true;
}

bool schedule_end_batch(struct swap *swap)
{
    return record_batch_end(swap) && swap_wait_event(swap);
}

/* Returns whether any eviction is now in flight. */
static bool begin_evictions(struct swap *swap, struct forecast *forecast)
{
    forecast_begin(swap, forecast, swap->completed);
    forecast_choose_evictions(swap, forecast);
    begin_moves(swap, &forecast->to[ON_HOST]);
    return swap->moving_pages[ON_HOST] > 0;
}

static uint64_t copying_ns(const struct swap *swap)
{
    uint64_t bytes[LOCATIONS] = {0};
    FOR_EACH_PAGE (page, swap)
        if (page->target)
            bytes[page->target->location] += page->move.bytes;
    return max_u64(bytes[ON_DEVICE], bytes[ON_HOST]) * swap_link(swap).copy_ns /
           swap->config.page_bytes;
}

void schedule_begin_batch(struct swap *swap)
{
    if (!schedule_is_active(swap))
        return;
    struct forecast forecast;
    begin_evictions(swap, &forecast);
    forecast.batch_pages = minus_or_zero(forecast.batch_pages, swap->moving_pages[ON_DEVICE]);
    forecast_choose_prefetches(swap, &forecast);
    frames_reclaim(swap, forecast.to[ON_DEVICE].count);
    begin_moves(swap, &forecast.to[ON_DEVICE]);
    if (swap->moving_pages[ON_DEVICE] == 0)
        frames_populate_ahead(swap);
    swap->busy_until_ns = swap->wait_ended_ns;
    swap->due_ns = swap->wait_ended_ns + copying_ns(swap);
}

static bool has_moves_to_begin(struct swap *swap)
{
    struct forecast forecast;
    forecast_begin(swap, &forecast, swap_current_point(swap));
    forecast_choose_evictions(swap, &forecast);
    forecast_choose_prefetches(swap, &forecast);
    return forecast.to[ON_HOST].count + forecast.to[ON_DEVICE].count > 0;
}

static void start_next_batch(struct swap *swap, uint64_t queued_ns)
{
    if (!swap_wait_event(swap))
        return;
    schedule_begin_batch(swap);
    swap->busy_until_ns += queued_ns;
}

void schedule_poll(struct swap *swap)
{
    swap->busy_until_ns = max_u64(swap->busy_until_ns, swap_now_ns(swap));
    if (swap->busy_until_ns < swap->due_ns)
        return;
    if (swap->batch_end_recorded) {
        start_next_batch(swap, OVERLAP_NS + swap->busy_until_ns - swap->due_ns);
    } else if ((!pages_are_moving(swap) && !has_moves_to_begin(swap)) || !record_batch_end(swap)) {
        swap->due_ns = swap->busy_until_ns + swap->pattern.step_ns / POLLS_PER_STEP;
    } else if (may_remap_while_busy(swap)) {
        swap->batch_end_recorded = true;
        swap->due_ns = swap->busy_until_ns + OVERLAP_NS;
    } else {
        start_next_batch(swap, 0);
    }
}

/* Or one bad placement would cost moves in every later step. */
static void decay_fragmentation(struct swap *swap)
{
    const struct pattern *pattern = &swap->pattern;
    if (pattern->op_count - swap->fragmented_op <= (uint64_t)DECAY_STEPS * pattern->length)
        return;
    swap->fragmented_op = pattern->op_count;
    swap->fragmented_bytes = minus_or_zero(swap->fragmented_bytes, swap->config.page_bytes);
}

void schedule_count_work(struct swap *swap)
{
    decay_fragmentation(swap);
    swap->busy_until_ns = max_u64(swap->busy_until_ns, swap_now_ns(swap)) +
                          swap->pattern.ops[swap->pattern.position].device_ns;
}

static bool has_dormant_page(struct swap *swap)
{
    swap_update_usage(swap, swap->completed);
    FOR_EACH_PAGE (page, swap)
        if (page->usage.dormant && page->live_bytes > 0 && page_is_on(page, ON_DEVICE))
            return true;
    return false;
}

/* The forecast counts live bytes, but frames also hold gaps and small blocks. The estimate of that
 * fragmentation grows by a page each time the device is full though the forecast says it isn't. */
bool schedule_make_room(struct swap *swap, uint64_t frames)
{
    struct forecast forecast;
    for (uint64_t batches = 0;
         batches < frames && schedule_is_active(swap) && frames_reclaim(swap, frames) < frames;
         batches++) {
        if (has_dormant_page(swap))
            break;
        if (!begin_evictions(swap, &forecast)) {
            swap->fragmented_bytes = min_u64(swap->fragmented_bytes + swap->config.page_bytes,
                                             swap_capacity_bytes(swap) / MAX_FRAGMENTED_SHARE);
            swap->fragmented_op = swap->pattern.op_count;
            if (!begin_evictions(swap, &forecast))
                break;
        }
        swap_commit(swap);
        if (!swap_drain(swap))
            return false;
    }
    return true;
}
