/* Giving the arena's chunks back, once the device has finished the work that could touch them. */
#include "pool/arena/arena.h"

#define POLL_EVERY_NS (10 * NS_PER_MS) /* so that old epochs finish on a busy device */

static bool is_all_finished(const struct arena *arena)
{
    return arena->chunks.finished_epoch == arena->pool.last_epoch;
}

static void note_finished(struct arena *arena, uint64_t epoch)
{
    arena->chunks.finished_epoch = max_u64(arena->chunks.finished_epoch, epoch);
    arena->pool.ordered_epoch = max_u64(arena->pool.ordered_epoch, epoch);
}

static void poll_device(struct arena *arena)
{
    struct pool *pool = &arena->pool;
    if (!is_all_finished(arena))
        note_finished(arena, pool->backend.finished(pool->user, pool->last_epoch));
}

bool arena_wait_for_device(struct arena *arena)
{
    struct pool *pool = &arena->pool;
    uint64_t epoch = pool->last_epoch;
    if (is_all_finished(arena) || pool->backend.drain(pool->user) != POOL_OK)
        return false;
    note_finished(arena, epoch);
    return true;
}

static uint64_t unused_bytes(struct arena *arena)
{
    arena_flush_deferred(arena);
    uint64_t bytes = 0;
    for (const struct spans *zone = arena->zones; zone < arena->zones + ZONES; zone++)
        bytes += chunks_unused_bytes(&arena->chunks, zone);
    return bytes;
}

bool arena_begin_remapping(struct arena *arena)
{
    while (arena->is_remapping)
        if (!arena->pool.backend.pause(arena->pool.user))
            return false;
    return arena->is_remapping = true;
}

uint64_t arena_unmap_idle(struct arena *arena, uint64_t goal_bytes, struct range keep)
{
    arena_flush_deferred(arena);
    poll_device(arena);
    uint64_t gone = 0;
    for (struct spans *zone = arena->zones; zone < arena->zones + ZONES; zone++)
        gone += chunks_unmap_idle(&arena->chunks, zone, minus_or_zero(goal_bytes, gone), keep);
    return gone;
}

uint64_t arena_give_back(struct arena *arena, uint64_t goal_bytes, struct range keep)
{
    if (!arena_begin_remapping(arena))
        return 0;
    uint64_t gone = arena_unmap_idle(arena, goal_bytes, keep);
    arena->is_remapping = false;
    return gone;
}

void arena_decay(struct pool *pool, uint64_t now_ns)
{
    struct arena *arena = (struct arena *)pool;
    if (UNLIKELY(now_ns >= arena->next_poll_ns)) {
        arena->next_poll_ns = now_ns + POLL_EVERY_NS;
        poll_device(arena);
    }
    /* Every free chunk has been unused since the last free, or longer. */
    if (UNLIKELY(minus_or_zero(now_ns, arena->freed_ns) > pool->options.idle_ns) &&
        pool->options.pool == POOL_AUTO && arena->freed_ns && unused_bytes(arena) > 0)
        arena_give_back(arena, UINT64_MAX, (struct range){0});
    pool_update_shortfall(pool, now_ns);
    if (UNLIKELY(pool->shortfall_bytes > 0) && unused_bytes(arena) > 0)
        arena_give_back(arena, pool->shortfall_bytes, (struct range){0});
}

uint64_t arena_shrink(struct pool *pool, uint64_t goal_bytes)
{
    return arena_give_back((struct arena *)pool, goal_bytes, (struct range){0});
}

uint64_t arena_trim(struct pool *pool)
{
    struct arena *arena = (struct arena *)pool;
    uint64_t gone = arena_give_back(arena, UINT64_MAX, (struct range){0});
    if (unused_bytes(arena) > 0 && arena_wait_for_device(arena))
        gone += arena_give_back(arena, UINT64_MAX, (struct range){0});
    return gone;
}

uint64_t arena_stranded_bytes(struct pool *pool)
{
    struct arena *arena = (struct arena *)pool;
    return arena->chunks.mapped_bytes - arena->live_bytes - unused_bytes(arena);
}
