/* The arena: best fit in one reserved range. When no free span is large enough, it maps memory
 * where the least is needed, and pays for it by unmapping idle chunks elsewhere. A job that repeats
 * soon settles on a layout that needs no more of either. */
#include "pool/arena.h"

#include <stdlib.h>

enum {
    ADDRESSES_PER_BYTE = 4, /* gaps cost nothing, but each zone needs room for them */
    /* A mapping call costs the same at any size, while a chunk in part use can't be unmapped. */
    CHUNKS_PER_PEAK = 128,
    CHUNKS_PER_ROOM = 2048,
    PLANNED_CHUNK_SHARE = 8,
    /* How far over its peak the arena grows before it moves memory: under 1% at first, and up to
     * 6% for a job that keeps it moving, since a move costs as much as hundreds of hits. */
    LEAST_EXCESS_SHARE = 128,
    MOST_EXCESS_SHARE = 16,
    MOVED_PER_EXCESS_BYTE = 32,
    RESTING_SHARE = 256, /* of the peak; more would push blocks from their best places */
    MOVES_HALF_LIFE_ALLOCS = 1 << 17,
};
#define LEAST_EXCESS_BYTES (12 * MIB)
#define LEAST_MOVE_BYTES (16 * MIB)    /* what a smaller move counts as, since it costs as much */
#define POLL_EVERY_NS (10 * NS_PER_MS) /* so that a busy device has old labels to finish */

static int grow(struct arena *arena, uint64_t bytes, struct span **out);

static struct spans *zone_for(struct arena *arena, uint64_t bytes)
{
    return &arena->zones[bytes <= ARENA_SMALL_BYTES ? ZONE_SMALL : ZONE_LARGE];
}

static void end_rest(struct arena *arena)
{
    for (unsigned i = 0; i < arena->resting_count; i++) {
        struct span *span = arena->resting[i];
        spans_change(arena_zone_at(arena, span->block.addr), span, span_range(span), SPAN_FREE,
                     span->stamp);
    }
    arena->resting_count = 0;
    arena->resting_bytes = 0;
}

/* A plan needs its slots back at once, and tensors need no barrier. */
static bool put_to_rest(struct arena *arena, struct span *span, uint64_t stamp)
{
    const struct options *options = &arena->pool.options;
    uint64_t most = max_u64(arena->peak_bytes / RESTING_SHARE, ARENA_SMALL_BYTES);
    if (stamp == 0 || span->block.bytes > most || options->plan || options->replace_torch)
        return false;
    if (arena->resting_count == MAX_RESTING || arena->resting_bytes + span->block.bytes > most)
        end_rest(arena);
    span->stamp = stamp;
    span->block.size = 0;
    arena->resting[arena->resting_count++] = span;
    arena->resting_bytes += span->block.bytes;
    return true;
}

static struct span *best_fit(struct arena *arena, uint64_t bytes)
{
    struct spans *zone = zone_for(arena, bytes);
    struct span *span = spans_best_fit(zone, bytes);
    if (arena->resting_count == 0 || (span && !pool_needs_barrier(&arena->pool, span->stamp)))
        return span;
    end_rest(arena);
    return spans_best_fit(zone, bytes);
}

int arena_take(struct arena *arena, struct span *span, uint64_t addr, uint64_t size,
               struct block **out)
{
    struct pool *pool = &arena->pool;
    struct spans *zone = arena_zone_at(arena, addr);
    int status = spans_stock(zone) ? pool_order_after(pool, span->stamp) : POOL_NO_MEMORY;
    if (status != POOL_OK)
        return status;

    uint64_t bytes = round_up(size, DRIVER_ALIGNMENT);
    span = spans_change(zone, span, (struct range){addr, bytes}, SPAN_LIVE, 0);
    span->block = (struct block){addr, size, bytes, .hit = true};
    arena->allocs_since_decay++;
    arena->live_bytes += bytes;
    arena->peak_bytes = max_u64(arena->peak_bytes, arena->live_bytes);
    pool->budget->cached_bytes -= bytes;
    budget_add_live(pool->budget, size);
    *out = &span->block;
    return POOL_OK;
}

int arena_alloc(struct pool *pool, uint64_t size, uint64_t now_ns, struct block **out)
{
    (void)now_ns;
    struct arena *arena = (struct arena *)pool;
    uint64_t bytes = round_up(size, DRIVER_ALIGNMENT);
    struct span *span = best_fit(arena, bytes);
    bool hit = span != NULL;
    int status = LIKELY(hit) ? POOL_OK : grow(arena, bytes, &span);
    if (status == POOL_OK)
        status = arena_take(arena, span, span->block.addr, size, out);
    if (status == POOL_OK)
        (*out)->hit = hit;
    return status;
}

void arena_free(struct pool *pool, struct block *block, bool idle, uint64_t now_ns)
{
    struct arena *arena = (struct arena *)pool;
    struct span *span = HOLDER_OF(block, struct span, block);
    arena->live_bytes -= block->bytes;
    pool->budget->cached_bytes += block->bytes;
    pool->budget->live_bytes -= block->size;
    uint64_t stamp = pool_stamp(pool, idle);
    if (!put_to_rest(arena, span, stamp))
        spans_change(arena_zone_at(arena, block->addr), span, span_range(span), SPAN_FREE, stamp);
    arena_tidy(pool, now_ns);
}

static bool is_all_finished(const struct arena *arena)
{
    return arena->chunks.finished_stamp == arena->pool.last_stamp;
}

static void note_finished(struct arena *arena, uint64_t stamp)
{
    arena->chunks.finished_stamp = max_u64(arena->chunks.finished_stamp, stamp);
    arena->pool.ordered_stamp = max_u64(arena->pool.ordered_stamp, stamp);
}

static void poll_device(struct arena *arena)
{
    struct pool *pool = &arena->pool;
    if (!is_all_finished(arena))
        note_finished(arena, pool->backend.finished(pool->user, pool->last_stamp));
}

/* Whether waiting made more memory idle. Other calls may run meanwhile. */
static bool wait_for_device(struct arena *arena)
{
    struct pool *pool = &arena->pool;
    uint64_t stamp = pool->last_stamp;
    if (is_all_finished(arena) || pool->backend.drain(pool->user) != POOL_OK)
        return false;
    note_finished(arena, stamp);
    return true;
}

static uint64_t unused_bytes(struct arena *arena)
{
    end_rest(arena);
    uint64_t bytes = 0;
    for (const struct spans *zone = arena->zones; zone < arena->zones + ZONES; zone++)
        bytes += chunks_unused_bytes(&arena->chunks, zone);
    return bytes;
}

uint64_t arena_give_back(struct arena *arena, uint64_t goal_bytes, struct range keep)
{
    end_rest(arena);
    poll_device(arena);
    uint64_t gone = 0;
    for (struct spans *zone = arena->zones; zone < arena->zones + ZONES; zone++)
        gone += chunks_unmap_idle(&arena->chunks, zone, minus_or_zero(goal_bytes, gone), keep);
    return gone;
}

void arena_tidy(struct pool *pool, uint64_t now_ns)
{
    struct arena *arena = (struct arena *)pool;
    if (UNLIKELY(now_ns >= arena->next_poll_ns)) {
        arena->next_poll_ns = now_ns + POLL_EVERY_NS;
        poll_device(arena);
    }
    pool_update_shortfall(pool, now_ns);
    if (UNLIKELY(pool->shortfall_bytes > 0) && unused_bytes(arena) > 0)
        arena_give_back(arena, pool->shortfall_bytes, (struct range){0});
}

uint64_t arena_trim(struct pool *pool)
{
    struct arena *arena = (struct arena *)pool;
    uint64_t gone = arena_give_back(arena, UINT64_MAX, (struct range){0});
    if (unused_bytes(arena) > 0 && wait_for_device(arena))
        gone += arena_give_back(arena, UINT64_MAX, (struct range){0});
    return gone;
}

static int reserve(struct arena *arena)
{
    struct pool *pool = &arena->pool;
    unsigned zones = pool->options.plan == PLAN_AUTO ? ZONES : ZONE_PLANNED;
    for (unsigned i = 0; i < zones; i++)
        if (!spans_stock(&arena->zones[i]))
            return POOL_NO_MEMORY;
    uint64_t bytes = round_up(ADDRESSES_PER_BYTE * pool_room_bytes(pool), GIB);
    int status = pool->backend.reserve(pool->user, zones * bytes, &arena->addr);
    if (status != POOL_OK)
        return status;
    arena->zone_bytes = bytes;
    for (unsigned i = 0; i < zones; i++)
        spans_set_range(&arena->zones[i], (struct range){arena->addr + i * bytes, bytes});
    return POOL_OK;
}

uint64_t arena_aim_bytes(uint64_t peak)
{
    return peak + max_u64(peak / LEAST_EXCESS_SHARE, LEAST_EXCESS_BYTES);
}

/* Unmaps what `new_bytes` more would put over the allowed excess, as far as chunks are idle. */
static void make_up_for(struct arena *arena, uint64_t new_bytes, uint64_t peak, struct range keep)
{
    arena->moved_bytes >>= min_u64(arena->allocs_since_decay / MOVES_HALF_LIFE_ALLOCS, 63);
    arena->allocs_since_decay %= MOVES_HALF_LIFE_ALLOCS;

    uint64_t earned = arena_aim_bytes(peak) + arena->moved_bytes / MOVED_PER_EXCESS_BYTE;
    uint64_t allowed =
        max_u64(arena_aim_bytes(peak), min_u64(earned, peak + peak / MOST_EXCESS_SHARE));
    uint64_t over = minus_or_zero(arena->chunks.mapped_bytes + new_bytes, allowed);
    uint64_t gone = over > 0 ? arena_give_back(arena, over, keep) : 0;
    arena->moved_bytes += gone > 0 ? max_u64(gone, LEAST_MOVE_BYTES) : 0;
}

uint64_t arena_largest_chunk(const struct arena *arena, uint64_t peak)
{
    uint64_t bytes =
        min_u64(peak / CHUNKS_PER_PEAK, pool_room_bytes(&arena->pool) / CHUNKS_PER_ROOM);
    return UINT64_C(1) << floor_log2(max_u64(bytes, DRIVER_PAGE_BYTES));
}

/* A job that keeps memory moving gains more from fewer calls than it loses to larger chunks.
 * Under a plan, these chunks end up with only the blocks that stay, which strand the rest. */
static uint64_t chunk_for_job(const struct arena *arena, uint64_t peak)
{
    bool restless = arena->moved_bytes / MOVED_PER_EXCESS_BYTE > peak / LEAST_EXCESS_SHARE;
    bool has_limit = arena->pool.options.limit_bytes != OPTION_UNLIMITED;
    if (arena->pool.options.plan && !restless)
        return arena_largest_chunk(arena, peak / PLANNED_CHUNK_SHARE);
    return arena_largest_chunk(arena, peak) * (restless && !has_limit ? 2 : 1);
}

/* Maps memory until some span is free for `bytes`. Never waits. */
static int fill_gaps(struct arena *arena, uint64_t bytes, struct span **out)
{
    struct spans *zone = zone_for(arena, bytes);
    uint64_t peak = max_u64(arena->peak_bytes, arena->live_bytes + bytes);
    uint64_t chunk_bytes = chunk_for_job(arena, peak);
    struct placement place = spans_cheapest_placement(zone, bytes);
    if (place.gap)
        make_up_for(arena, round_up(place.gap_bytes, DRIVER_PAGE_BYTES), peak, place.block);

    /* Each step changes the spans, but leaves the cheapest placement no dearer. */
    while ((place = spans_cheapest_placement(zone, bytes)).gap) {
        if (place.gap_bytes == 0) {
            *out = place.downwards ? span_after(place.gap) : span_before(place.gap);
            return POOL_OK;
        }
        int status = chunks_map(&arena->chunks, zone, &place, chunk_bytes, out);
        if (status == POOL_OK && (*out)->block.bytes >= bytes)
            return POOL_OK;
        if (status != POOL_OK &&
            (status != POOL_NO_MEMORY || !arena_give_back(arena, DRIVER_PAGE_BYTES, place.block)))
            return status;
    }
    return POOL_NO_MEMORY;
}

/* Rule 5: waits only once the request would otherwise fail. */
static int grow(struct arena *arena, uint64_t bytes, struct span **out)
{
    if (arena->live_bytes + bytes > pool_room_bytes(&arena->pool))
        return POOL_NO_MEMORY;
    int status = arena->zone_bytes ? POOL_OK : reserve(arena);
    if (status == POOL_OK)
        status = fill_gaps(arena, bytes, out);
    if (status == POOL_NO_MEMORY && wait_for_device(arena)) {
        *out = best_fit(arena, bytes);
        status = *out ? POOL_OK : fill_gaps(arena, bytes, out);
    }
    if (status == POOL_NO_MEMORY)
        arena_give_back(arena, UINT64_MAX, (struct range){0});
    return status;
}

uint64_t arena_stranded_bytes(struct pool *pool)
{
    struct arena *arena = (struct arena *)pool;
    return arena->chunks.mapped_bytes - arena->live_bytes - unused_bytes(arena);
}

void arena_destroy(struct pool *pool)
{
    struct arena *arena = (struct arena *)pool;
    pool->budget->live_bytes -= arena_sum_live(arena).size;
    pool->budget->cached_bytes -= arena->chunks.mapped_bytes - arena->live_bytes;
    for (unsigned i = 0; i < ZONES; i++)
        spans_clear(&arena->zones[i]);
    chunks_clear(&arena->chunks);
    free(arena);
}

void arena_init(struct arena *arena, const struct policy *policy)
{
    arena->pool.policy = policy;
    chunks_init(&arena->chunks, &arena->pool);
    for (unsigned i = 0; i < ZONES; i++)
        spans_init(&arena->zones[i]);
}

struct pool *arena_create(void)
{
    static const struct policy policy = {
        .alloc = arena_alloc,
        .free = arena_free,
        .tidy = arena_tidy,
        .trim = arena_trim,
        .stranded_bytes = arena_stranded_bytes,
        .check = arena_check,
        .destroy = arena_destroy,
    };
    struct arena *arena = calloc(1, sizeof *arena);
    if (!arena)
        return NULL;
    arena_init(arena, &policy);
    return &arena->pool;
}
