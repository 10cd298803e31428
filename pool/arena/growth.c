/* Arena misses. When no free span is large enough, the arena maps memory where the least is needed,
 * and unmaps idle chunks elsewhere to make up for it. That is called moving memory. A job that
 * repeats soon settles on a layout that needs no more moves. */
#include "pool/arena/arena.h"

enum {
    ADDRESSES_PER_BYTE = 4, /* virtual over physical, per zone: room for gaps */
    PLANNED_CHUNK_SHARE = 8,
    MOVES_HALF_LIFE_ALLOCS = 1 << 17,
};

/* Mapping a chunk costs about 45 us at any size, or hundreds of hits, while a chunk in part use
 * can't be unmapped. So larger chunks and more excess over the peak buy speed with memory. */
struct tuning {
    unsigned chunks_per_peak, chunks_per_room;
    /* Divisors of the peak: how far past it the arena grows before it moves memory. The first holds
     * at the start, and it tends to the second while the job keeps moving memory. */
    unsigned least_excess_share, most_excess_share;
    unsigned moved_per_excess_byte;
};

static const struct tuning tight = {128, 2048, 128, 16, 32}, fast = {32, 256, 64, 4, 12};

#define LEAST_EXCESS_BYTES (12 * MIB)
#define LEAST_MOVE_BYTES (16 * MIB) /* what a smaller move counts as, since it costs as much */

static int reserve(struct arena *arena)
{
    struct pool *pool = &arena->pool;
    unsigned zones = pool->options.plan == PLAN_AUTO ? ZONES : ZONE_PLANNED;
    for (unsigned i = 0; i < zones; i++)
        if (!spans_reserve_nodes(&arena->zones[i]))
            return POOL_NO_MEMORY;
    uint64_t bytes = round_up(ADDRESSES_PER_BYTE * pool_room_bytes(pool), GIB);
    int status = pool->backend.reserve(pool->user, zones * bytes, &arena->addr);
    if (status != POOL_OK)
        return status;
    arena->zone_bytes = bytes;
    arena->least_deferred_bytes =
        max_u64(ARENA_SMALL_BYTES, arena_mimics_driver(arena) ? pool_spare_limit(pool) : 0);
    for (unsigned i = 0; i < zones; i++)
        spans_set_range(&arena->zones[i], (struct range){arena->addr + i * bytes, bytes});
    return POOL_OK;
}

static uint64_t aim_bytes(const struct tuning *tuning, uint64_t peak)
{
    return peak + max_u64(peak / tuning->least_excess_share, LEAST_EXCESS_BYTES);
}

uint64_t arena_aim_bytes(uint64_t peak)
{
    return aim_bytes(&tight, peak);
}

static const struct tuning *tuning_of(const struct arena *arena)
{
    return arena_mimics_driver(arena) ? &fast : &tight;
}

/* Unmaps what `new_bytes` more would put over the allowed excess, as far as chunks are idle. */
static void unmap_to_offset(struct arena *arena, uint64_t new_bytes, uint64_t peak,
                            struct range keep)
{
    arena->moved_bytes >>= min_u64(arena->allocs_since_decay / MOVES_HALF_LIFE_ALLOCS, 63);
    arena->allocs_since_decay %= MOVES_HALF_LIFE_ALLOCS;

    const struct tuning *tuning = tuning_of(arena);
    uint64_t aim = aim_bytes(tuning, peak);
    uint64_t earned = aim + arena->moved_bytes / tuning->moved_per_excess_byte;
    uint64_t allowed = max_u64(aim, min_u64(earned, peak + peak / tuning->most_excess_share));
    allowed += arena->spare_bytes;
    uint64_t over = minus_or_zero(arena->chunks.mapped_bytes + new_bytes, allowed);
    uint64_t gone = over > 0 ? arena_unmap_idle(arena, over, keep) : 0;
    arena->moved_bytes += gone > 0 ? max_u64(gone, LEAST_MOVE_BYTES) : 0;
}

uint64_t arena_largest_chunk(const struct arena *arena, uint64_t peak)
{
    const struct tuning *tuning = tuning_of(arena);
    uint64_t bytes = min_u64(peak / tuning->chunks_per_peak,
                             pool_room_bytes(&arena->pool) / tuning->chunks_per_room);
    return UINT64_C(1) << floor_log2(max_u64(bytes, DRIVER_PAGE_BYTES));
}

/* A job that keeps memory moving gains more from fewer calls than it loses to larger chunks.
 * Under a plan, these chunks end up with only the blocks that stay, which strand the rest. */
static uint64_t chunk_for_job(const struct arena *arena, uint64_t peak)
{
    const struct options *options = &arena->pool.options;
    bool thrashing =
        arena->moved_bytes / tight.moved_per_excess_byte > peak / tight.least_excess_share;
    if (options->plan && !thrashing)
        return arena_largest_chunk(arena, peak / PLANNED_CHUNK_SHARE);
    bool doubles =
        thrashing && options->pool == POOL_ARENA && options->limit_bytes == OPTION_UNLIMITED;
    return arena_largest_chunk(arena, peak) * (doubles ? 2 : 1);
}

/* Maps memory until some span is free for `bytes`. */
static int fill_gaps(struct arena *arena, uint64_t bytes, struct span **out)
{
    struct spans *zone = arena_zone_for(arena, bytes);
    uint64_t peak = max_u64(arena->peak_bytes, arena->live_bytes + bytes);
    uint64_t chunk_bytes = chunk_for_job(arena, peak);
    struct placement place = spans_cheapest_placement(zone, bytes);
    if (place.gap)
        unmap_to_offset(arena, round_up(place.gap_bytes, DRIVER_PAGE_BYTES), peak, place.block);

    /* Each step changes the spans, and so may other calls, so the placement is found anew. */
    while ((place = spans_cheapest_placement(zone, bytes)).gap) {
        if (place.gap_bytes == 0) {
            *out = place.downwards ? span_after(place.gap) : span_before(place.gap);
            return POOL_OK;
        }
        int status = chunks_map(&arena->chunks, zone, &place, chunk_bytes, out);
        if (status == POOL_OK && (*out)->block.bytes >= bytes)
            return POOL_OK;
        if (status != POOL_OK &&
            (status != POOL_NO_MEMORY || !arena_unmap_idle(arena, DRIVER_PAGE_BYTES, place.block)))
            return status;
    }
    return POOL_NO_MEMORY;
}

/* Another thread may have made room while this one waited for its turn. */
static int grow_without_wait(struct arena *arena, uint64_t bytes, struct span **out)
{
    if (!arena_begin_remapping(arena))
        return POOL_NO_MEMORY;
    arena_flush_deferred(arena);
    *out = spans_best_fit(arena_zone_for(arena, bytes), bytes);
    int status = arena->zone_bytes ? POOL_OK : reserve(arena);
    if (status == POOL_OK && !*out)
        status = fill_gaps(arena, bytes, out);
    arena->is_remapping = false;
    return status;
}

struct span *arena_add_spare(struct arena *arena, uint64_t bytes)
{
    struct pool *pool = &arena->pool;
    if (!arena_mimics_driver(arena) || arena->is_remapping ||
        !pool_earns_spare(pool, arena->chunks.mapped_bytes + bytes, arena->peak_bytes))
        return NULL;
    struct span *span = NULL;
    arena->spare_bytes = min_u64(arena->spare_bytes + bytes, pool_spare_limit(pool));
    arena->is_remapping = true;
    int status = fill_gaps(arena, bytes, &span);
    arena->is_remapping = false;
    return status == POOL_OK ? span : NULL;
}

/* Waits for the device only if the request would otherwise fail (rule 5: no new way to hang). */
int arena_grow(struct arena *arena, uint64_t bytes, struct span **out)
{
    if (arena->live_bytes + bytes > pool_room_bytes(&arena->pool))
        return POOL_NO_MEMORY;
    int status = grow_without_wait(arena, bytes, out);
    if (status == POOL_NO_MEMORY && arena_wait_for_device(arena))
        status = grow_without_wait(arena, bytes, out);
    if (status == POOL_NO_MEMORY)
        arena_give_back(arena, UINT64_MAX, (struct range){0});
    return status;
}
