/* Arena misses. When no free span is large enough, the arena maps memory where the least is needed,
 * and unmaps idle chunks elsewhere to make up for it. That is called moving memory. A job that
 * repeats soon settles on a layout that needs no more moves. */
#include "pool/arena/arena.h"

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
    MOVES_HALF_LIFE_ALLOCS = 1 << 17,
};
#define LEAST_EXCESS_BYTES (12 * MIB)
#define LEAST_MOVE_BYTES (16 * MIB) /* what a smaller move counts as, since it costs as much */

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
static void unmap_to_offset(struct arena *arena, uint64_t new_bytes, uint64_t peak,
                            struct range keep)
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
    bool thrashing = arena->moved_bytes / MOVED_PER_EXCESS_BYTE > peak / LEAST_EXCESS_SHARE;
    bool has_limit = arena->pool.options.limit_bytes != OPTION_UNLIMITED;
    if (arena->pool.options.plan && !thrashing)
        return arena_largest_chunk(arena, peak / PLANNED_CHUNK_SHARE);
    return arena_largest_chunk(arena, peak) * (thrashing && !has_limit ? 2 : 1);
}

/* Maps memory until some span is free for `bytes`. Never waits. */
static int fill_gaps(struct arena *arena, uint64_t bytes, struct span **out)
{
    struct spans *zone = arena_zone_for(arena, bytes);
    uint64_t peak = max_u64(arena->peak_bytes, arena->live_bytes + bytes);
    uint64_t chunk_bytes = chunk_for_job(arena, peak);
    struct placement place = spans_cheapest_placement(zone, bytes);
    if (place.gap)
        unmap_to_offset(arena, round_up(place.gap_bytes, DRIVER_PAGE_BYTES), peak, place.block);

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

/* Waits for the device only if the request would otherwise fail (rule 5: no new way to hang). */
int arena_grow(struct arena *arena, uint64_t bytes, struct span **out)
{
    if (arena->live_bytes + bytes > pool_room_bytes(&arena->pool))
        return POOL_NO_MEMORY;
    int status = arena->zone_bytes ? POOL_OK : reserve(arena);
    if (status == POOL_OK)
        status = fill_gaps(arena, bytes, out);
    if (status == POOL_NO_MEMORY && arena_wait_for_device(arena)) {
        arena_flush_deferred(arena);
        *out = spans_best_fit(arena_zone_for(arena, bytes), bytes);
        status = *out ? POOL_OK : fill_gaps(arena, bytes, out);
    }
    if (status == POOL_NO_MEMORY)
        arena_give_back(arena, UINT64_MAX, (struct range){0});
    return status;
}
