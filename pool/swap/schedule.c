/* Which pages to move behind the program's work. Moves go in batches. At an *exchange* the device
 * is drained, the last batch takes effect and the next begins; exchanges are as far apart as a
 * batch takes to copy.
 *
 * Each batch is chosen afresh from a forecast of the coming step. While the forecast is over the
 * device's room, the pages that are idle across that peak go out, longest idle first. Pages come
 * back in the order of their next use, as soon as the forecast has room for them until then. */
#include <stdlib.h>

#include "pool/swap/state.h"

enum {
    BATCHES_PER_STEP = 24, /* more would mean more drains; fewer, more frames tied up in copies */
    LEAST_BATCH_PAGES = 3,
    MOST_BATCH_PAGES = 32,
    MOST_WASTE_SHARE = 4,
};

struct batch {
    struct page *pages[MOST_BATCH_PAGES];
    unsigned count;
};

struct forecast {
    int64_t excess_bytes[PATTERN_SLICES]; /* over the room, by slices from now */
    unsigned batch_pages;
    unsigned lead; /* the slices that a batch takes */
    struct batch out, in;
};

/* Where the page is once its move has ended. */
static bool will_be_on(const struct page *page, enum side side)
{
    return page->live_bytes > 0 && page_is_on(page, side) != (page->target && !page->cancelled);
}

static uint64_t room_bytes(const struct swap *swap)
{
    uint64_t page_bytes = swap->shape.page_bytes;
    return (swap->frame_count[ON_DEVICE] +
            swap->backend.device_room(swap->pool.user) / page_bytes) *
           page_bytes;
}

/* The slice by which the page needs a device frame again. */
static unsigned return_slice(const struct swap *swap, const struct forecast *forecast,
                             const struct page *page)
{
    if (page->outlook.distance == NEVER)
        return PATTERN_SLICES;
    return minus_or_zero(pattern_slices_ahead(&swap->pattern, page->outlook.distance),
                         forecast->lead);
}

static void add_excess(struct forecast *forecast, unsigned from, unsigned to, int64_t bytes)
{
    for (unsigned slice = from; slice < to; slice++)
        forecast->excess_bytes[slice] += bytes;
}

static void begin_forecast(const struct swap *swap, struct forecast *forecast)
{
    const struct pattern *pattern = &swap->pattern;
    const struct step_op *now = &pattern->ops[pattern->position];
    uint64_t copy_ns = swap->shape.page_copy_ns;
    uint64_t pages = min_u64(pattern->step_ns / BATCHES_PER_STEP / copy_ns, MOST_BATCH_PAGES);
    *forecast = (struct forecast){.batch_pages = max_u64(pages, LEAST_BATCH_PAGES)};
    forecast->lead =
        min_u64(forecast->batch_pages * copy_ns * PATTERN_SLICES / pattern->step_ns + 1,
                PATTERN_SLICES / BATCHES_PER_STEP);

    uint64_t unlike_step = swap->live_bytes[ZONE_LARGE] - now->live_bytes; /* wraps if less */
    uint64_t base = unlike_step + swap->waste_bytes - room_bytes(swap);
    for (unsigned slice = 0; slice < PATTERN_SLICES; slice++)
        forecast->excess_bytes[slice] =
            (int64_t)(base + pattern->slice_peak_bytes[(now->slice + slice) % PATTERN_SLICES]);
    FOR_EACH_PAGE (page, swap)
        if (will_be_on(page, ON_HOST))
            add_excess(forecast, 0, return_slice(swap, forecast, page), -(int64_t)page->live_bytes);
}

/* The highest slice of the first stretch over the room that a new batch can still help, or
 * PATTERN_SLICES. */
static unsigned next_peak(const struct forecast *forecast)
{
    const int64_t *excess = forecast->excess_bytes;
    unsigned peak = forecast->lead;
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

/* On the device, the page whose next use is the latest; on the host, the soonest. */
static struct page *next_to_leave(const struct swap *swap, enum side side,
                                  const struct batch *batch)
{
    struct page *best = NULL;
    FOR_EACH_PAGE (page, swap) {
        if (!will_be_on(page, side) || !page->outlook.foreseen || page_is_held(swap, page) ||
            (side == ON_DEVICE && page->outlook.lately_used))
            continue;
        bool better =
            !best || (side == ON_DEVICE ? page->outlook.distance > best->outlook.distance
                                        : page->outlook.distance < best->outlook.distance);
        if (better && !has(batch, page))
            best = page;
    }
    return best;
}

static void choose_outgoing(const struct swap *swap, struct forecast *forecast)
{
    struct batch *batch = &forecast->out;
    for (unsigned peak;
         batch->count < forecast->batch_pages && (peak = next_peak(forecast)) < PATTERN_SLICES;) {
        struct page *page = next_to_leave(swap, ON_DEVICE, batch);
        if (!page || return_slice(swap, forecast, page) <= peak)
            return;
        add_excess(forecast, forecast->lead, return_slice(swap, forecast, page),
                   -(int64_t)page->live_bytes);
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

static void choose_incoming(const struct swap *swap, struct forecast *forecast)
{
    struct batch *batch = &forecast->in;
    for (struct page *page;
         batch->count < forecast->batch_pages && (page = next_to_leave(swap, ON_HOST, batch));) {
        unsigned slice = return_slice(swap, forecast, page);
        if (!has_room(forecast, slice, swap->shape.page_bytes))
            return;
        add_excess(forecast, 0, slice, (int64_t)page->live_bytes);
        batch->pages[batch->count++] = page;
    }
}

bool schedule_is_active(const struct swap *swap)
{
    return swap->pattern.phase == PHASE_FOLLOWING && !swap->foreground_only;
}

static void choose(struct swap *swap, struct forecast *forecast)
{
    swap_survey(swap);
    begin_forecast(swap, forecast);
    choose_outgoing(swap, forecast);
    choose_incoming(swap, forecast);
}

static uint64_t begin_batch(struct swap *swap, const struct batch *batch)
{
    uint64_t bytes = 0;
    for (unsigned i = 0; i < batch->count && move_begin(swap, batch->pages[i], true); i++)
        bytes += batch->pages[i]->move.bytes;
    return bytes;
}

void schedule_begin_moves(struct swap *swap)
{
    if (!schedule_is_active(swap) || swap->moving_pages > 0)
        return;
    struct forecast forecast;
    choose(swap, &forecast);
    uint64_t bytes = begin_batch(swap, &forecast.out);
    frames_gather(swap, forecast.in.count);
    bytes = max_u64(bytes, begin_batch(swap, &forecast.in));
    if (forecast.in.count == 0)
        frames_back_ahead(swap);
    /* The op that is being handled has been counted, but has yet to run. */
    swap->due_ns = swap->clock_ns - swap->pattern.ops[swap->pattern.position].span_ns +
                   max_u64(bytes * swap->shape.page_copy_ns / swap->shape.page_bytes,
                           swap->shape.page_copy_ns);
}

void schedule_fill_link(struct swap *swap, uint64_t pages)
{
    if (!schedule_is_active(swap))
        return;
    struct forecast forecast;
    begin_forecast(swap, &forecast);
    forecast.batch_pages = min_u64(pages, MOST_BATCH_PAGES);
    choose_outgoing(swap, &forecast);
    begin_batch(swap, &forecast.out);
}

bool schedule_is_due(struct swap *swap)
{
    const struct pattern *pattern = &swap->pattern;
    if (swap->clock_ns - pattern->ops[pattern->position].span_ns < swap->due_ns)
        return false;
    if (swap->moving_pages > 0)
        return true;
    struct forecast forecast;
    choose(swap, &forecast);
    swap->due_ns = swap->clock_ns + pattern->step_ns / BATCHES_PER_STEP / 2;
    return forecast.out.count + forecast.in.count > 0;
}

/* The forecast counts bytes, but frames also hold gaps and small blocks. */
void schedule_note_shortage(struct swap *swap, uint64_t wanted)
{
    uint64_t room = room_bytes(swap),
             used_bytes = minus_or_zero(wanted, 1) * swap->shape.page_bytes;
    FOR_EACH_PAGE (page, swap)
        if (page_is_on(page, ON_DEVICE) && zone_at(swap, page_addr(swap, page)) == ZONE_LARGE)
            used_bytes += page->live_bytes;
    if (swap->pattern.phase == PHASE_FOLLOWING)
        swap->waste_bytes = max_u64(
            swap->waste_bytes, min_u64(minus_or_zero(room, used_bytes), room / MOST_WASTE_SHARE));
}
