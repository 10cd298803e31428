/* The arena's invariants, from a walk over all its spans. */
#include "pool/arena/arena.h"

struct arena_sums arena_sum_live(const struct arena *arena)
{
    struct arena_sums sums = {0};
    for (const struct spans *zone = arena->zones; zone < arena->zones + ZONES; zone++) {
        for (const struct span *span = &zone->edge; (span = span_after(span)) != &zone->edge;) {
            if (span->kind != SPAN_LIVE || span->block.size == 0) /* 0 if its free is deferred */
                continue;
            sums.asked_bytes += span->block.size;
            sums.set_aside_bytes += span->block.bytes;
            sums.slack_bytes += arena_slack_at(arena, span->block.addr, span->block.bytes);
        }
    }
    return sums;
}

const char *arena_check(const struct pool *pool)
{
    const struct arena *arena = (const struct arena *)pool;
    for (const struct spans *zone = arena->zones; zone < arena->zones + ZONES; zone++) {
        const char *problem = spans_check(zone);
        if (problem || !chunks_match(&arena->chunks, zone))
            return problem ? problem : "a span has no memory behind it";
        if (!chunks_are_found(&arena->chunks, zone))
            return "an idle chunk can't be found";
    }
    struct arena_sums live = arena_sum_live(arena);
    const struct pool_budget *budget = pool->budget;
    if (live.set_aside_bytes != arena->live_bytes || live.asked_bytes > budget->live_bytes ||
        live.slack_bytes > budget->slack_bytes ||
        arena->chunks.mapped_bytes - arena->live_bytes > budget->cached_bytes)
        return "the totals differ from the spans";
    return NULL;
}
