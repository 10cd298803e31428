#include "pool/swap/forecast.h"

enum {
    BATCHES_PER_STEP = 24, /* more would mean more drains; fewer, more frames tied up in copies */
    MIN_BATCH_PAGES = 3,
    TOLERATED_SLICES = PATTERN_SLICES / 8, /* a shorter stall costs no more than avoiding it */
    EARLY_SLICES = PATTERN_SLICES / 16,    /* a margin for prefetching just in time */
};

/* Where the page is once its move has ended. */
static bool will_be_on(const struct page *page, enum location location)
{
    return page->live_bytes > 0 && page_is_on(page, location) != (page->target && !page->cancelled);
}

/* The slice by which the page needs a device frame again. */
static unsigned prefetch_slice(const struct swap *swap, const struct forecast *forecast,
                               const struct page *page)
{
    if (page->usage.next_use == NEVER)
        return PATTERN_SLICES;
    return minus_or_zero(pattern_slices_ahead(&swap->pattern, page->usage.next_use),
                         forecast->lead_slices);
}

static void add_excess(struct forecast *forecast, unsigned from, unsigned to, int64_t bytes)
{
    for (unsigned slice = from; slice < to; slice++)
        forecast->excess_bytes[slice] += bytes;
}

void forecast_begin(struct swap *swap, struct forecast *forecast, struct work_point completed)
{
    swap_update_usage(swap, completed);
    const struct pattern *pattern = &swap->pattern;
    const struct step_op *now = &pattern->ops[pattern->position];
    uint64_t copy_ns = swap_link(swap).copy_ns;
    uint64_t pages = min_u64(pattern->step_ns / BATCHES_PER_STEP / copy_ns, MAX_BATCH_PAGES);
    *forecast = (struct forecast){.batch_pages = max_u64(pages, MIN_BATCH_PAGES)};
    forecast->lead_slices =
        min_u64(forecast->batch_pages * copy_ns * PATTERN_SLICES / pattern->step_ns + 1,
                PATTERN_SLICES / BATCHES_PER_STEP);

    uint64_t extra_bytes = swap->live_bytes[ZONE_LARGE] - now->live_bytes; /* wraps if less */
    uint64_t base = extra_bytes + swap->fragmented_bytes - swap_capacity_bytes(swap);
    for (unsigned slice = 0; slice < PATTERN_SLICES; slice++)
        forecast->excess_bytes[slice] =
            (int64_t)(base + pattern->slice_peak_bytes[(now->slice + slice) % PATTERN_SLICES]);
    FOR_EACH_PAGE (page, swap)
        if (will_be_on(page, ON_HOST) || page->usage.dormant)
            add_excess(forecast, 0, prefetch_slice(swap, forecast, page),
                       -(int64_t)page->live_bytes);
}

/* The highest slice of the first stretch that exceeds the capacity, or PATTERN_SLICES. */
static unsigned next_peak(const struct forecast *forecast)
{
    const int64_t *excess = forecast->excess_bytes;
    unsigned peak = 0;
    while (peak < PATTERN_SLICES && excess[peak] <= 0)
        peak++;
    for (unsigned slice = peak; slice < PATTERN_SLICES && excess[slice] > 0; slice++)
        peak = excess[slice] > excess[peak] ? slice : peak;
    return peak;
}

static bool has(const struct batch *batch, const struct page *page)
{
    for (unsigned i = 0; i < batch->count; i++)
        if (batch->pages[i] == page)
            return true;
    return false;
}

/* The next page to evict (latest next use) or prefetch (earliest). A recently used page must stay
 * writable, even if this call has it unmapped for a move on demand. */
static struct page *next_to_move(const struct swap *swap, enum location location,
                                 const struct batch *batch)
{
    struct page *best = NULL;
    FOR_EACH_PAGE (page, swap) {
        if (!will_be_on(page, location) || !page->usage.predicted || page->target ||
            (page->wanted == READ_WRITE && page->usage.recently_used) ||
            (location == ON_DEVICE ? page_is_locked(swap, page) : page_is_zero_copy(page)))
            continue;
        bool better =
            !best || (location == ON_DEVICE ? page->usage.next_use > best->usage.next_use
                                            : page->usage.next_use < best->usage.next_use);
        if (better && !has(batch, page))
            best = page;
    }
    return best;
}

void forecast_choose_evictions(const struct swap *swap, struct forecast *forecast)
{
    struct batch *batch = &forecast->to[ON_HOST];
    for (unsigned peak;
         batch->count < forecast->batch_pages && (peak = next_peak(forecast)) < PATTERN_SLICES;) {
        struct page *page = next_to_move(swap, ON_DEVICE, batch);
        if (!page || prefetch_slice(swap, forecast, page) <= peak)
            return;
        add_excess(forecast, 0, prefetch_slice(swap, forecast, page), -(int64_t)page->live_bytes);
        batch->pages[batch->count++] = page;
    }
}

static bool has_room(const struct forecast *forecast, unsigned to, uint64_t bytes)
{
    for (unsigned slice = 0; slice < to; slice++)
        if (forecast->excess_bytes[slice] + (int64_t)bytes > 0)
            return false;
    return true;
}

/* Whether prefetching from now on would leave some page `slices` late, which may be negative. */
static bool are_late_by(const struct swap *swap, const struct forecast *forecast, int slices)
{
    uint64_t due_pages[PATTERN_SLICES + 1] = {0}, pages = 0, copy_ns = swap_link(swap).copy_ns;
    FOR_EACH_PAGE (page, swap)
        if (page_is_on(page, ON_HOST) && page->usage.predicted)
            due_pages[prefetch_slice(swap, forecast, page)]++;
    for (int slice = 0; slice < PATTERN_SLICES; slice++) {
        pages += due_pages[slice];
        if (pages > 0 && (int64_t)(pages * copy_ns) >
                             (int64_t)swap->pattern.step_ns * (slice + slices) / PATTERN_SLICES)
            return true;
    }
    return false;
}

bool forecast_prefetches_are_late(const struct swap *swap, const struct forecast *forecast)
{
    return are_late_by(swap, forecast, TOLERATED_SLICES);
}

void forecast_choose_prefetches(const struct swap *swap, struct forecast *forecast)
{
    struct batch *batch = &forecast->to[ON_DEVICE];
    /* The room may be gone again if a later batch is larger than the profiled one. */
    if (swap->pattern.varies && !are_late_by(swap, forecast, -EARLY_SLICES))
        return;
    for (struct page *page;
         batch->count < forecast->batch_pages && (page = next_to_move(swap, ON_HOST, batch));) {
        unsigned slice = prefetch_slice(swap, forecast, page);
        if (!has_room(forecast, slice, swap->config.page_bytes))
            return;
        add_excess(forecast, 0, slice, (int64_t)page->live_bytes);
        batch->pages[batch->count++] = page;
    }
}
