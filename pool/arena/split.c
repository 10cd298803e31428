/* Defragmentation. A chunk with a live block in it can't be unmapped, however little of it is in
 * use. Splitting copies its live pages to smaller chunks at the same addresses, so the rest can go.
 */
#include "pool/arena/arena.h"

enum { MAX_HOLES = 64 }; /* in one split; the next pass takes the rest */

static struct range free_pages(const struct span *span)
{
    uint64_t addr = round_up(span->block.addr, DRIVER_PAGE_BYTES),
             end = range_end(span_range(span));
    end -= end % DRIVER_PAGE_BYTES;
    return (struct range){addr, span->kind == SPAN_FREE ? minus_or_zero(end, addr) : 0};
}

struct split {
    struct range chunk;
    struct span *holes[MAX_HOLES];
    struct range kept[MAX_HOLES + 1];
    size_t hole_count, kept_count;
};

/* Makes the chunk's free pages pending, from `span` on. */
static void find_holes(struct split *split, struct spans *zone, struct span *span)
{
    uint64_t at = split->chunk.addr, end = range_end(split->chunk);
    for (; span != &zone->edge && span->block.addr < end && split->hole_count < MAX_HOLES;
         span = span_after(span)) {
        struct range hole = range_overlap(free_pages(span), split->chunk);
        if (hole.bytes == 0 || !spans_reserve_nodes(zone))
            continue;
        span = split->holes[split->hole_count++] = spans_change(zone, span, hole, SPAN_PENDING, 0);
        if (hole.addr > at)
            split->kept[split->kept_count++] = (struct range){at, hole.addr - at};
        at = range_end(hole);
    }
    if (at < end)
        split->kept[split->kept_count++] = (struct range){at, end - at};
}

/* Returns the bytes that went. */
static uint64_t split_chunk(struct arena *arena, struct spans *zone, struct span *span,
                            struct range chunk)
{
    struct pool *pool = &arena->pool;
    struct split split = {.chunk = chunk};
    find_holes(&split, zone, span);
    bool done = split.hole_count > 0 && addr_map_reserve(&arena->chunks.sizes, split.kept_count) &&
                pool->backend.split(pool->user, chunk, split.kept, split.kept_count) == POOL_OK;
    for (size_t i = 0; i < split.hole_count; i++)
        spans_change(zone, split.holes[i], span_range(split.holes[i]), done ? SPAN_GAP : SPAN_FREE,
                     0);
    return done ? chunks_replace(&arena->chunks, chunk, split.kept, split.kept_count) : 0;
}

static uint64_t split_zone(struct arena *arena, struct spans *zone)
{
    uint64_t gone = 0;
    /* A split renews the nodes of free spans and gaps, so the walk goes from live span to live
     * span. */
    for (struct span *live = &zone->edge; live;) {
        uint64_t tried_end = 0;
        struct span *span = span_after(live);
        while (span->kind != SPAN_LIVE) {
            struct range pages = free_pages(span);
            uint64_t addr = max_u64(pages.addr, tried_end);
            if (addr >= range_end(pages)) {
                span = span_after(span);
                continue;
            }
            struct range chunk = chunks_under(&arena->chunks, (struct range){addr, 1});
            tried_end = range_end(chunk);
            gone += split_chunk(arena, zone, span, chunk);
            span = span_after(live);
        }
        live = span == &zone->edge ? NULL : span;
    }
    return gone;
}

uint64_t pool_fragmented_bytes(struct pool *pool)
{
    struct arena *arena = (struct arena *)pool;
    if (pool->options.pool != POOL_AUTO)
        return 0;
    arena_flush_deferred(arena);
    uint64_t bytes = 0;
    for (const struct spans *zone = arena->zones; zone < arena->zones + ZONES; zone++) {
        for (unsigned i = span_class_of(DRIVER_PAGE_BYTES);
             (i = spans_next_class(zone, i)) < SPAN_CLASSES; i++)
            FOR_EACH_LINK (link, &zone->classes[i])
                bytes += free_pages(HOLDER_OF(link, struct span, in_list)).bytes;
        bytes -= chunks_unused_bytes(&arena->chunks, zone);
    }
    return bytes;
}

uint64_t pool_defragment(struct pool *pool)
{
    struct arena *arena = (struct arena *)pool;
    if (pool->options.pool != POOL_AUTO || !arena_begin_remapping(arena))
        return 0;
    arena_flush_deferred(arena);
    uint64_t gone = 0, before;
    do { /* a copy needs room, which later splits may have made */
        before = gone;
        for (struct spans *zone = arena->zones; zone < arena->zones + ZONES; zone++)
            gone += split_zone(arena, zone);
    } while (gone > before);
    arena->is_remapping = false;
    return gone;
}
