/* pool.h's operations for the swapping arena: allocate, free and trim. */
#include <stdlib.h>

#include "pool/swap/state.h"

enum {
    ADDRESSES_PER_BYTE = 2,
    /* A move costs several driver calls whatever its size, but only whole pages can be evicted. */
    PAGES_PER_DEVICE = 64,
};
/* Mapping it on the device costs a twentieth of copying it. */
#define LARGEST_PAGE_BYTES (64 * MIB)

uint64_t swap_page_bytes(uint64_t capacity_bytes)
{
    uint64_t bytes = min_u64(capacity_bytes / PAGES_PER_DEVICE, LARGEST_PAGE_BYTES);
    return UINT64_C(1) << floor_log2(max_u64(bytes, DRIVER_PAGE_BYTES));
}

static uint64_t max_live_bytes(const struct swap *swap)
{
    return pool_room_bytes(&swap->pool) + swap->config.host_bytes;
}

static void free_tables(struct swap *swap)
{
    free(swap->pages);
    free(swap->touched);
    free(swap->granules);
}

/* Reserves the address range. The tables are large, but only the parts in use are ever touched. */
static int reserve(struct swap *swap)
{
    uint64_t page_bytes = swap->config.page_bytes, addr;
    uint64_t zone_bytes = round_up(ADDRESSES_PER_BYTE * max_live_bytes(swap), page_bytes);
    uint64_t bytes = ZONES * zone_bytes;
    free_tables(swap);
    swap->pages = calloc(bytes / page_bytes, sizeof(struct page));
    swap->touched = calloc(bytes / page_bytes, sizeof(struct page *));
    swap->granules = calloc(bytes / SWAP_MIN_BYTES + 1, sizeof(struct large_block *));
    if (!swap->pages || !swap->touched || !swap->granules ||
        !spans_reserve_nodes(&swap->zones[ZONE_SMALL]) ||
        !spans_reserve_nodes(&swap->zones[ZONE_LARGE]))
        return POOL_NO_MEMORY;
    int status = swap->backend.reserve(swap->pool.user, bytes + page_bytes, &addr);
    if (status != POOL_OK)
        return status;
    swap->addresses = (struct range){round_up(addr, page_bytes), bytes};
    for (enum swap_zone zone = 0; zone < ZONES; zone++) {
        struct spans *spans = &swap->zones[zone];
        struct range range = {swap->addresses.addr + zone * zone_bytes, zone_bytes};
        spans_set_range(spans, range);
        swap->zone_tops[zone] = range.addr;
        spans_change(spans, span_after(&spans->edge), range, SPAN_FREE, 0);
    }
    return POOL_OK;
}

static uint64_t frames_missing(const struct swap *swap, struct spot spot)
{
    uint64_t missing = 0;
    if (spot.span)
        FOR_PAGES_IN (page, swap, spot.range)
            missing += !page->frame;
    return missing;
}

static bool populate(struct swap *swap, struct spot spot)
{
    if (!spot.span)
        return false;
    FOR_PAGES_IN (page, swap, spot.range)
        if (!page->frame && !page_populate(swap, page))
            return false;
    return true;
}

/* Drained, but may set `*drained` to false. The result is empty if no device frame was freed. */
static struct spot place_by_evicting(struct swap *swap, enum swap_zone zone, uint64_t bytes,
                                     bool *drained)
{
    struct spot spot = swap_place(swap, zone, bytes, false);
    if (!spot.span)
        return spot;
    FOR_PAGES_IN (page, swap, spot.range)
        page->locked_in_call = swap->call;
    uint64_t missing = frames_missing(swap, spot);
    *drained = schedule_make_room(swap, missing);
    bool has_frames = missing == 0 || (*drained && demand_frames(swap, missing) > 0);
    return has_frames ? spot : (struct spot){0};
}

/* Evicts to make room, or else places the block on the host. Sets `*drained`. */
static struct spot place_when_full(struct swap *swap, enum swap_zone zone, uint64_t bytes,
                                   bool *drained)
{
    struct spot spot;
    *drained = (swap->pool.options.swap == SWAP_AUTO || swap->empty_pages > 0) && swap_drain(swap);
    if (*drained && populate(swap, spot = place_by_evicting(swap, zone, bytes, drained)))
        return spot;
    if (populate(swap, spot = swap_place(swap, zone, bytes, true)))
        return spot;
    /* The host is full too, unless empty pages hold its frames. A new `call` unlocks them. */
    swap->call++;
    if (swap_drain(swap) && populate(swap, spot = swap_place(swap, zone, bytes, true)))
        return spot;
    return (struct spot){0};
}

static void add_live(struct swap *swap, enum swap_zone zone, struct range range, int sign)
{
    swap->live_bytes[zone] += sign * (int64_t)range.bytes;
    FOR_PAGES_IN (page, swap, range)
        page_add_live(swap, page, sign * (int64_t)page_part(swap, page, range).bytes);
}

static int take(struct swap *swap, enum swap_zone zone, struct spot spot, uint64_t size,
                struct block **out)
{
    int status = pool_order_after(&swap->pool, spot.span->epoch);
    if (status != POOL_OK)
        return status;
    struct large_block *large = NULL;
    if (!spans_reserve_nodes(&swap->zones[zone]) ||
        (zone == ZONE_LARGE && !(large = malloc(sizeof *large))))
        return POOL_NO_MEMORY;
    *out = &spans_change(&swap->zones[zone], spot.span, spot.range, SPAN_LIVE, 0)->block;
    (*out)->size = size;
    add_live(swap, zone, spot.range, 1);
    FOR_PAGES_IN (page, swap, spot.range)
        page_make_writable(swap, page);
    swap->asked_bytes += size;
    budget_add_live(swap->pool.budget, size);
    if (large)
        large_block_add(swap, large, spot.range);
    return POOL_OK;
}

static int swap_alloc(struct pool *pool, uint64_t size, uint64_t now_ns, struct block **out)
{
    (void)now_ns;
    struct swap *swap = (struct swap *)pool;
    uint64_t bytes = round_up(size, DRIVER_ALIGNMENT);
    enum swap_zone zone = bytes < SWAP_MIN_BYTES ? ZONE_SMALL : ZONE_LARGE;
    if (swap->live_bytes[ZONE_SMALL] + swap->live_bytes[ZONE_LARGE] + bytes > max_live_bytes(swap))
        return POOL_NO_MEMORY;
    int status = swap->addresses.bytes > 0 ? POOL_OK : reserve(swap);
    if (status != POOL_OK)
        return status;

    swap->call++;
    struct spot spot = swap_place(swap, zone, bytes, false);
    uint64_t missing = frames_missing(swap, spot);
    bool hit = spot.span && missing == 0, drained = false;
    if (!hit && !(frames_available(swap, missing) >= missing && populate(swap, spot)))
        spot = place_when_full(swap, zone, bytes, &drained);
    status = spot.span ? take(swap, zone, spot, size, out) : POOL_NO_MEMORY;
    if (status == POOL_OK)
        (*out)->hit = hit && !drained;
    if (status == POOL_OK && drained)
        schedule_begin_batch(swap);
    swap_commit(swap);
    return status;
}

static void swap_free(struct pool *pool, struct block *block, bool idle, uint64_t now_ns)
{
    (void)now_ns;
    struct swap *swap = (struct swap *)pool;
    struct span *span = HOLDER_OF(block, struct span, block);
    enum swap_zone zone = zone_at(swap, block->addr);
    add_live(swap, zone, span_range(span), -1);
    swap->asked_bytes -= block->size;
    pool->budget->live_bytes -= block->size;
    if (zone == ZONE_LARGE)
        large_block_remove(swap, block->addr);
    uint64_t epoch = pool_epoch(pool, idle);
    FOR_PAGES_IN (page, swap, span_range(span))
        page->epoch = max_u64(page->epoch, epoch);
    spans_change(&swap->zones[zone], span, span_range(span), SPAN_FREE, epoch);
}

static uint64_t swap_trim(struct pool *pool)
{
    struct swap *swap = (struct swap *)pool;
    swap->call++;
    if (swap->touched_count > 0)
        swap_drain(swap); /* fails during a capture, and fewer frames are released */
    frames_reclaim(swap, UINT64_MAX);
    swap_commit(swap);
    frames_destroy_spares(swap, ON_HOST);
    return frames_destroy_spares(swap, ON_DEVICE);
}

static const char *swap_check(const struct pool *pool)
{
    const struct swap *swap = (const struct swap *)pool;
    uint64_t live_bytes = 0, frames = swap->spare_count[ON_DEVICE] + swap->spare_count[ON_HOST];
    FOR_EACH_PAGE (page, swap) {
        if (page->live_bytes > 0 && !page->frame)
            return "a block has no memory behind it";
        if (page->target && !page->cancelled && page->access == READ_WRITE)
            return "a page can be written while it is copied";
        live_bytes += page->live_bytes;
        frames += (page->frame != NULL) + (page->target != NULL);
    }
    if (live_bytes != swap->live_bytes[ZONE_SMALL] + swap->live_bytes[ZONE_LARGE])
        return "the totals differ from the pages";
    if (frames != swap->frame_count[ON_DEVICE] + swap->frame_count[ON_HOST])
        return "a frame is lost";
    const char *fault = spans_check(&swap->zones[ZONE_SMALL]);
    return fault ? fault : spans_check(&swap->zones[ZONE_LARGE]);
}

/* cuMemCreate's memory outlives its context, so unlike other pools this one releases it. */
static void swap_destroy(struct pool *pool)
{
    struct swap *swap = (struct swap *)pool;
    pool->budget->live_bytes -= swap->asked_bytes;
    frames_destroy_all(swap);
    for (struct link *link = swap->large_blocks.next, *next; link != &swap->large_blocks;
         link = next) {
        next = link->next;
        free(HOLDER_OF(link, struct large_block, in_swap));
    }
    for (enum swap_zone zone = 0; zone < ZONES; zone++)
        spans_clear(&swap->zones[zone]);
    pattern_clear(&swap->pattern);
    free_tables(swap);
    free(swap);
}

struct pool *swap_create(const struct options *options, struct pool_budget *budget,
                         const struct swap_config *config, const struct swap_backend *backend,
                         void *user)
{
    static const struct policy policy = {
        .alloc = swap_alloc,
        .free = swap_free,
        .trim = swap_trim,
        .check = swap_check,
        .destroy = swap_destroy,
    };
    struct swap *swap = calloc(1, sizeof *swap);
    if (!swap || (options->swap == SWAP_AUTO && !pattern_init(&swap->pattern))) {
        free(swap);
        return NULL;
    }
    swap->pool = (struct pool){.policy = &policy,
                               .budget = budget,
                               .backend.barrier = backend->barrier,
                               .user = user,
                               .options = *options};
    swap->backend = *backend;
    swap->config = *config;
    list_init(&swap->large_blocks);
    for (enum swap_zone zone = 0; zone < ZONES; zone++)
        spans_init(&swap->zones[zone]);
    return &swap->pool;
}

struct swap_status swap_status(const struct pool *pool)
{
    const struct swap *swap = (const struct swap *)pool;
    const struct pattern *pattern = &swap->pattern;
    struct swap_status status = {
        .zero_copy_bytes = swap->zero_copy_bytes,
        .profiling = pattern->phase == PHASE_PROFILING,
        .profiling_begins = pattern->phase == PHASE_PROFILING && !pattern->timed,
        .steady = pattern->phase == PHASE_PREDICTING && pattern->tracked >= pattern->length,
        .profiles = pattern->profiles,
        .length = pattern->length,
    };
    FOR_EACH_PAGE (page, swap)
        status.host_bytes += page_is_on(page, ON_HOST) ? page->live_bytes : 0;
    if (pattern->phase == PHASE_PREDICTING) {
        status.position = pattern->position;
        status.host_ns = pattern->ops[pattern->position].host_ns;
        status.device_ns = pattern->ops[pattern->position].device_ns;
    }
    return status;
}
