#include "pool/arena/chunks.h"

/* The smallest span that can have a whole chunk in it. */
#define FIRST_CLASS span_class_of(DRIVER_PAGE_BYTES)

void chunks_init(struct chunks *chunks, struct pool *pool)
{
    *chunks = (struct chunks){.pool = pool, .sizes = ADDR_MAP_OF(uint64_t)};
}

void chunks_clear(struct chunks *chunks)
{
    addr_map_clear(&chunks->sizes);
}

/* Begins at the placement's anchor, so that the free span there grows. */
static struct range next_chunk(const struct placement *place, uint64_t most_bytes)
{
    struct range gap = span_range(place->gap);
    uint64_t missing =
        place->downwards ? range_end(gap) - place->block.addr : range_end(place->block) - gap.addr;
    uint64_t bytes = min_u64(round_up(missing, DRIVER_PAGE_BYTES), min_u64(gap.bytes, most_bytes));
    return (struct range){place->downwards ? range_end(gap) - bytes : gap.addr, bytes};
}

int chunks_map(struct chunks *chunks, struct spans *spans, const struct placement *place,
               uint64_t most_bytes, struct span **out)
{
    return chunks_map_range(chunks, spans, place->gap, next_chunk(place, most_bytes), out);
}

int chunks_map_range(struct chunks *chunks, struct spans *spans, struct span *gap,
                     struct range chunk, struct span **out)
{
    struct pool *pool = chunks->pool;
    uint64_t *size = spans_reserve_nodes(spans) ? addr_map_put(&chunks->sizes, chunk.addr) : NULL;
    if (!size)
        return POOL_NO_MEMORY;
    *size = chunk.bytes;
    struct span *pending = spans_change(spans, gap, chunk, SPAN_PENDING, 0);
    int status = pool->backend.map(pool->user, chunk.addr, chunk.bytes);
    if (status != POOL_OK) {
        addr_map_remove(&chunks->sizes, addr_map_get(&chunks->sizes, chunk.addr));
        spans_change(spans, pending, chunk, SPAN_GAP, 0);
        return status;
    }
    chunks->mapped_bytes += chunk.bytes;
    pool->budget->cached_bytes += chunk.bytes;
    pool->next_query_ns = 0;
    *out = spans_change(spans, pending, chunk, SPAN_FREE, 0);
    return POOL_OK;
}

static struct range chunk_at(const struct chunks *chunks, uint64_t addr)
{
    for (addr -= addr % DRIVER_PAGE_BYTES;; addr -= DRIVER_PAGE_BYTES) {
        const uint64_t *size = addr_map_get(&chunks->sizes, addr);
        if (size)
            return (struct range){addr, *size};
    }
}

struct range chunks_under(const struct chunks *chunks, struct range block)
{
    uint64_t addr = chunk_at(chunks, block.addr).addr;
    return (struct range){addr, range_end(chunk_at(chunks, range_end(block) - 1)) - addr};
}

/* The first chunk that lies wholly from `addr` to `end`; of 0 bytes if there is none. */
static struct range first_within(const struct chunks *chunks, uint64_t addr, uint64_t end)
{
    for (addr = round_up(addr, DRIVER_PAGE_BYTES); addr < end; addr += DRIVER_PAGE_BYTES) {
        const uint64_t *size = addr_map_get(&chunks->sizes, addr);
        if (size)
            return (struct range){addr, addr + *size <= end ? *size : 0};
    }
    return (struct range){0};
}

static bool unmap(struct chunks *chunks, struct spans *spans, struct span *span, struct range chunk)
{
    struct pool *pool = chunks->pool;
    if (!spans_reserve_nodes(spans))
        return false;
    struct span *pending = spans_change(spans, span, chunk, SPAN_PENDING, 0);
    bool gone = pool->backend.unmap(pool->user, chunk.addr, chunk.bytes) == POOL_OK;
    spans_change(spans, pending, chunk, gone ? SPAN_GAP : SPAN_FREE, 0);
    if (gone)
        chunks_replace(chunks, chunk, NULL, 0);
    return gone;
}

static bool has_chunk(const struct chunks *chunks, const struct span *span)
{
    return first_within(chunks, span->block.addr, range_end(span_range(span))).bytes > 0;
}

/* The next span of the class after `after` that has a whole chunk in it, or NULL. Spans join a
 * class at its head and don't change while in it, so those after the last such span are searched
 * once. */
static struct span *next_with_chunk(const struct chunks *chunks, const struct link *class,
                                    const struct link *after)
{
    struct link *link = after->next;
    for (; link != class; link = link->next) {
        struct span *span = HOLDER_OF(link, struct span, in_list);
        if (span->ends_search)
            break;
        if (has_chunk(chunks, span))
            return span;
    }
    while ((link = link->prev) != after)
        HOLDER_OF(link, struct span, in_list)->ends_search = true;
    return NULL;
}

/* A span of the class with an idle chunk outside `keep`, and that chunk; or NULL. */
static struct span *find_idle(const struct chunks *chunks, const struct link *class,
                              struct range keep, struct range *chunk)
{
    for (struct span *span = next_with_chunk(chunks, class, class); span;
         span = next_with_chunk(chunks, class, &span->in_list)) {
        uint64_t addr = span->block.addr, end = range_end(span_range(span));
        if (span->epoch > chunks->finished_epoch)
            continue;
        for (; (*chunk = first_within(chunks, addr, end)).bytes; addr = range_end(*chunk))
            if (range_overlap(*chunk, keep).bytes == 0)
                return span;
    }
    return NULL;
}

uint64_t chunks_unmap_idle(struct chunks *chunks, struct spans *spans, uint64_t goal_bytes,
                           struct range keep)
{
    uint64_t gone = 0;
    struct range chunk;
    for (unsigned i = FIRST_CLASS;
         gone < goal_bytes && (i = spans_next_class(spans, i)) < SPAN_CLASSES;) {
        struct span *span = find_idle(chunks, &spans->classes[i], keep, &chunk);
        if (!span) {
            i++;
            continue;
        }
        /* The walk resumes in the size class of what is left of the span. */
        uint64_t rest_bytes = range_end(span_range(span)) - range_end(chunk);
        if (!unmap(chunks, spans, span, chunk))
            break;
        gone += chunk.bytes;
        if (rest_bytes >= DRIVER_PAGE_BYTES)
            i = span_class_of(rest_bytes);
    }
    return gone;
}

uint64_t chunks_replace(struct chunks *chunks, struct range chunk, const struct range *parts,
                        size_t count)
{
    uint64_t gone = chunk.bytes;
    addr_map_remove(&chunks->sizes, addr_map_get(&chunks->sizes, chunk.addr));
    for (size_t i = 0; i < count; i++)
        gone -= *(uint64_t *)addr_map_put(&chunks->sizes, parts[i].addr) = parts[i].bytes;
    chunks->mapped_bytes -= gone;
    chunks->pool->budget->cached_bytes -= gone;
    chunks->pool->shortfall_bytes = minus_or_zero(chunks->pool->shortfall_bytes, gone);
    return gone;
}

/* The bytes of the chunks that lie wholly in the range, which has no gap in it. */
static uint64_t bytes_within(const struct chunks *chunks, uint64_t addr, uint64_t end)
{
    uint64_t bytes = 0;
    for (struct range chunk; (chunk = first_within(chunks, addr, end)).bytes;
         addr = range_end(chunk))
        bytes += chunk.bytes;
    return bytes;
}

uint64_t chunks_unused_bytes(const struct chunks *chunks, const struct spans *spans)
{
    uint64_t bytes = 0;
    for (unsigned i = FIRST_CLASS; (i = spans_next_class(spans, i)) < SPAN_CLASSES; i++) {
        const struct link *class = &spans->classes[i];
        for (const struct span *span = next_with_chunk(chunks, class, class); span;
             span = next_with_chunk(chunks, class, &span->in_list))
            bytes += bytes_within(chunks, span->block.addr, range_end(span_range(span)));
    }
    return bytes;
}

bool chunks_are_found(const struct chunks *chunks, const struct spans *spans)
{
    for (unsigned i = FIRST_CLASS; (i = spans_next_class(spans, i)) < SPAN_CLASSES; i++) {
        bool has_ended = false;
        FOR_EACH_LINK (link, &spans->classes[i]) {
            const struct span *span = HOLDER_OF(link, struct span, in_list);
            has_ended |= span->ends_search;
            if (has_ended && has_chunk(chunks, span))
                return false;
        }
    }
    return true;
}

bool chunks_match(const struct chunks *chunks, const struct spans *spans)
{
    uint64_t start = span_after(&spans->edge)->block.addr;
    for (const struct span *span = &spans->edge; (span = span_after(span)) != &spans->edge;) {
        bool is_gap = span->kind == SPAN_GAP;
        if (!is_gap && span_after(span) != &spans->edge)
            continue;
        uint64_t end = is_gap ? span->block.addr : range_end(span_range(span));
        if (bytes_within(chunks, start, end) != end - start)
            return false;
        start = range_end(span_range(span));
    }
    return true;
}
