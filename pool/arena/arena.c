/* Arena hits and frees, by best fit. Memory is mapped in growth.c, and unmapped in release.c. */
#include "pool/arena/arena.h"

#include <stdlib.h>

enum { DEFERRED_SHARE = 256 }; /* of the peak; more would push blocks from their best places */

/* Defers a free so that several share one barrier. Off under MEMPOOL_PLAN, which reuses the address
 * at once, and for tensors, whose reuse is stream-ordered. */
static bool defer_free(struct arena *arena, struct span *span, uint64_t epoch)
{
    const struct options *options = &arena->pool.options;
    uint64_t most = max_u64(arena->peak_bytes / DEFERRED_SHARE, ARENA_SMALL_BYTES);
    if (epoch == 0 || span->block.bytes > most || options->plan || options->replace_torch)
        return false;
    if (arena->deferred_count == MAX_DEFERRED || arena->deferred_bytes + span->block.bytes > most)
        arena_flush_deferred(arena);
    span->epoch = epoch;
    span->block.size = 0;
    arena->deferred[arena->deferred_count++] = span;
    arena->deferred_bytes += span->block.bytes;
    return true;
}

static struct span *best_fit(struct arena *arena, uint64_t bytes)
{
    struct spans *zone = arena_zone_for(arena, bytes);
    struct span *span = spans_best_fit(zone, bytes);
    if (arena->deferred_count == 0 || (span && !pool_needs_barrier(&arena->pool, span->epoch)))
        return span;
    arena_flush_deferred(arena);
    return spans_best_fit(zone, bytes);
}

int arena_take(struct arena *arena, struct span *span, uint64_t addr, uint64_t size,
               struct block **out)
{
    struct pool *pool = &arena->pool;
    struct spans *zone = arena_zone_at(arena, addr);
    int status = spans_stock(zone) ? pool_order_after(pool, span->epoch) : POOL_NO_MEMORY;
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
    int status = LIKELY(hit) ? POOL_OK : arena_grow(arena, bytes, &span);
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
    uint64_t epoch = pool_epoch(pool, idle);
    if (!defer_free(arena, span, epoch))
        spans_change(arena_zone_at(arena, block->addr), span, span_range(span), SPAN_FREE, epoch);
    arena_decay(pool, now_ns);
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
        .decay = arena_decay,
        .trim = arena_trim,
        .shrink = arena_shrink,
        .shrinks_by_unmapping = true,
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
