/* Arena hits and frees, by best fit. Memory is mapped in growth.c, and unmapped in release.c. */
#include "pool/arena/arena.h"

#include <stdlib.h>

enum { DEFERRED_SHARE = 256 }; /* of the peak; more would push blocks from their best places */

static void put_back(struct arena *arena, struct span *span, uint64_t epoch)
{
    spans_put_back(arena_zone_at(arena, span->block.addr), span, epoch);
}

ALWAYS_INLINE void merge_unmerged(struct arena *arena)
{
    if (arena->unmerged)
        put_back(arena, arena->unmerged, 0);
    arena->unmerged = NULL;
}

void arena_flush_deferred(struct arena *arena)
{
    merge_unmerged(arena);
    for (unsigned i = 0; i < arena->deferred_count; i++)
        put_back(arena, arena->deferred[i], arena->deferred[i]->epoch);
    arena->deferred_count = 0;
    arena->deferred_bytes = 0;
}

/* Defers a free so that several share one barrier. Off under MEMPOOL_PLAN, which reuses the address
 * at once, and for tensors, whose reuse is stream-ordered. */
static bool defer_free(struct arena *arena, struct span *span, uint64_t epoch)
{
    const struct options *options = &arena->pool.options;
    uint64_t most = max_u64(arena->peak_bytes / DEFERRED_SHARE, arena->least_deferred_bytes);
    if (span->block.bytes > most || options->plan || options->replace_torch)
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
    if (UNLIKELY(span = arena_add_spare(arena, bytes)))
        return span;
    arena_flush_deferred(arena);
    return spans_best_fit(zone, bytes);
}

/* cuMemAlloc's large blocks start on a page. GPUDirect RDMA and dma-buf rely on that up to 64 KiB.
 */
static uint64_t bytes_for(const struct arena *arena, uint64_t size)
{
    bool is_large = size > DRIVER_SMALL_BYTES && arena_mimics_driver(arena);
    return round_up(size, is_large ? 64 * KIB : DRIVER_ALIGNMENT);
}

/* Counts a live span as the block for a request of `size` bytes. */
ALWAYS_INLINE struct block *hand_out(struct arena *arena, struct span *span, uint64_t size,
                                     uint64_t slack_bytes)
{
    struct pool_budget *budget = arena->pool.budget;
    uint64_t bytes = span->block.bytes;
    span->block = (struct block){span->block.addr, size, bytes, .hit = true};
    arena->allocs_since_decay++;
    arena->live_bytes += bytes;
    arena->peak_bytes = max_u64(arena->peak_bytes, arena->live_bytes);
    budget->cached_bytes -= bytes;
    budget->slack_bytes += slack_bytes;
    budget_add_live(budget, size);
    return &span->block;
}

int arena_take(struct arena *arena, struct span *span, uint64_t addr, uint64_t size,
               struct block **out)
{
    uint64_t bytes = bytes_for(arena, size);
    struct spans *zone = arena_zone_at(arena, addr);
    int status =
        spans_reserve_nodes(zone) ? pool_order_after(&arena->pool, span->epoch) : POOL_NO_MEMORY;
    if (status != POOL_OK)
        return status;
    span = spans_change(zone, span, (struct range){addr, bytes}, SPAN_LIVE, 0);
    *out = hand_out(arena, span, size, arena_slack_at(arena, addr, bytes));
    return POOL_OK;
}

static inline bool affords_slack(const struct arena *arena, uint64_t slack_bytes)
{
    return slack_bytes == 0 ||
           arena->pool.budget->slack_bytes + slack_bytes < pool_slack_limit(&arena->pool);
}

/* Where a block starts in a free span: at the next page, if it would otherwise add slack that can't
 * be afforded (rule 2: what fitted still fits). 0 if it then doesn't fit. */
static uint64_t start_in(const struct arena *arena, const struct span *span, uint64_t bytes)
{
    uint64_t addr = span->block.addr;
    if (affords_slack(arena, arena_slack_at(arena, addr, bytes)))
        return addr;
    addr = round_up(addr, DRIVER_PAGE_BYTES);
    return addr + bytes <= range_end(span_range(span)) ? addr : 0;
}

/* Any request: it may need the deferred blocks, new memory, or a start on a page. */
static NOINLINE int alloc_slowly(struct arena *arena, uint64_t size, uint64_t now_ns,
                                 struct block **out)
{
    uint64_t bytes = bytes_for(arena, size), mapped_bytes = arena->chunks.mapped_bytes;
    uint64_t addr = 0;
    struct span *span;
    bool hit = true;
    for (uint64_t wanted = bytes; !addr; wanted = bytes + DRIVER_PAGE_BYTES) {
        if (UNLIKELY(!(span = best_fit(arena, wanted)))) {
            hit = false;
            int status = arena_grow(arena, wanted, &span);
            if (status != POOL_OK)
                return status;
        }
        addr = start_in(arena, span, bytes);
    }
    int status = arena_take(arena, span, addr, size, out);
    if (status == POOL_OK) {
        (*out)->hit = hit && arena->chunks.mapped_bytes == mapped_bytes;
        (*out)->one_off = bytes >= ONE_OFF_BYTES && bytes > mapped_bytes;
        HOLDER_OF(*out, struct span, block)->since_ns = now_ns;
    }
    arena->newest = NULL;
    return status;
}

int arena_alloc(struct pool *pool, uint64_t size, uint64_t now_ns, struct block **out)
{
    struct arena *arena = (struct arena *)pool;
    uint64_t bytes = bytes_for(arena, size), slack_bytes;
    struct span *span = arena->unmerged;
    if (span && span->block.bytes == bytes &&
        affords_slack(arena, slack_bytes = arena_slack_at(arena, span->block.addr, bytes))) {
        arena->unmerged = NULL;
    } else {
        merge_unmerged(arena);
        struct spans *zone = arena_zone_for(arena, bytes);
        span = spans_best_fit(zone, bytes);
        if (UNLIKELY(!span || (arena->deferred_count && pool_needs_barrier(pool, span->epoch)) ||
                     !spans_reserve_nodes(zone) ||
                     !affords_slack(arena,
                                    slack_bytes = arena_slack_at(arena, span->block.addr, bytes))))
            return alloc_slowly(arena, size, now_ns, out);
        int status = pool_order_after(pool, span->epoch);
        if (UNLIKELY(status != POOL_OK))
            return status;
        spans_take(zone, span, bytes);
    }
    span->since_ns = now_ns;
    arena->newest = span;
    *out = hand_out(arena, span, size, slack_bytes);
    return POOL_OK;
}

/* `auto` doesn't keep the memory of a block that lived long, or of one that is larger than all the
 * rest and hasn't recurred. */
static bool is_worth_keeping(struct arena *arena, const struct span *span, uint64_t now_ns)
{
    const struct options *options = &arena->pool.options;
    if (options->pool != POOL_AUTO)
        return true;
    if (UNLIKELY(span->block.one_off)) {
        uint64_t last_ns = arena->one_off_freed_ns;
        arena->one_off_freed_ns = now_ns + 1;
        if (!last_ns || minus_or_zero(now_ns, last_ns) > options->idle_ns)
            return false;
    }
    return minus_or_zero(now_ns, span->since_ns) <= options->idle_ns;
}

void arena_free(struct pool *pool, struct block *block, bool idle, uint64_t now_ns)
{
    struct arena *arena = (struct arena *)pool;
    struct span *span = HOLDER_OF(block, struct span, block);
    uint64_t bytes = block->bytes;
    bool keeps = is_worth_keeping(arena, span, now_ns);
    arena->live_bytes -= bytes;
    pool->budget->cached_bytes += bytes;
    pool->budget->live_bytes -= block->size;
    pool->budget->slack_bytes -= arena_slack_at(arena, block->addr, bytes);
    uint64_t epoch = pool_epoch(pool, idle);
    merge_unmerged(arena);
    if (idle && span == arena->newest && !pool->options.plan) {
        block->size = 0;
        arena->unmerged = span;
    } else if (idle || !defer_free(arena, span, epoch)) {
        put_back(arena, span, epoch);
    }
    arena->newest = NULL;
    if (UNLIKELY(!keeps) && bytes > DRIVER_SMALL_BYTES)
        arena_give_back(arena, bytes, (struct range){0});
    if (UNLIKELY(arena_decay_is_due(arena, now_ns)))
        arena_decay(pool, now_ns);
    arena->freed_ns = now_ns;
}

void arena_destroy(struct pool *pool)
{
    struct arena *arena = (struct arena *)pool;
    struct arena_sums live = arena_sum_live(arena);
    pool->budget->live_bytes -= live.asked_bytes;
    pool->budget->slack_bytes -= live.slack_bytes;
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
