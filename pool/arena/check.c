/* The arena's invariants, from a walk over all its spans. */
#include "pool/arena/arena.h"

struct block arena_sum_live(const struct arena *arena)
{
    struct block sum = {0};
    for (const struct spans *zone = arena->zones; zone < arena->zones + ZONES; zone++) {
        for (const struct span *span = &zone->edge; (span = span_after(span)) != &zone->edge;) {
            sum.size += span->kind == SPAN_LIVE ? span->block.size : 0;
            sum.bytes += span->kind == SPAN_LIVE ? span->block.bytes : 0;
        }
    }
    return sum;
}

const char *arena_check(const struct pool *pool)
{
    const struct arena *arena = (const struct arena *)pool;
    for (const struct spans *zone = arena->zones; zone < arena->zones + ZONES; zone++) {
        const char *fault = spans_check(zone);
        if (fault || !chunks_match(&arena->chunks, zone))
            return fault ? fault : "a span has no memory behind it";
    }
    struct block live = arena_sum_live(arena);
    live.bytes -= arena->deferred_bytes;
    if (live.bytes != arena->live_bytes || live.size > pool->budget->live_bytes ||
        arena->chunks.mapped_bytes - live.bytes > pool->budget->cached_bytes)
        return "the totals differ from the spans";
    return NULL;
}
