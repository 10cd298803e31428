/* The caching pool's hits and frees, and what it keeps. Misses are in growth.c. */
#include "pool/cache/cache.h"

#include <stdlib.h>

enum { MAX_STRETCH = 4 }; /* `fine` reuses a block of up to this many times the request */

static struct bin *larger_fit(const struct cache *cache, uint64_t bytes);
static bool is_worth_keeping(const struct cache *cache, const struct cache_entry *entry,
                             uint64_t now_ns);
static void release(struct cache *cache, struct cache_entry *entry);
static void cache_decay(struct pool *pool, uint64_t now_ns);

static void end_live(struct pool *pool, const struct cache_entry *entry)
{
    pool->budget->live_bytes -= entry->block.size;
    pool->budget->slack_bytes -= slack_of(entry);
}

ALWAYS_INLINE int take(struct pool *pool, uint64_t size, bool exact, uint64_t now_ns,
                       struct block **out)
{
    struct cache *cache = (struct cache *)pool;
    uint64_t bytes = round_by_rule(&pool->options, size);
    struct bin *bin = bins_exact_fit(&cache->bins, bytes);
    if (!bin && (exact || !(bin = larger_fit(cache, bytes))))
        return cache_grow(cache, size, exact, now_ns, out);

    /* The newest, so that spare blocks age and go back; but the oldest may save a barrier. */
    struct cache_entry *entry = HOLDER_OF(bin->cached.next, struct cache_entry, in_bin);
    if (pool_needs_barrier(pool, entry->epoch))
        entry = HOLDER_OF(bin->cached.prev, struct cache_entry, in_bin);
    if (UNLIKELY(pool_needs_barrier(pool, entry->epoch)))
        return cache_order_or_add_spare(cache, entry, size, now_ns, out);
    *out = reuse(cache, entry, size, now_ns);
    return POOL_OK;
}

static int cache_alloc(struct pool *pool, uint64_t size, uint64_t now_ns, struct block **out)
{
    return take(pool, size, false, now_ns, out);
}

int cache_alloc_exact(struct pool *pool, uint64_t size, uint64_t now_ns, struct block **out)
{
    return take(pool, size, true, now_ns, out);
}

static void cache_free(struct pool *pool, struct block *block, bool idle, uint64_t now_ns)
{
    struct cache *cache = (struct cache *)pool;
    struct cache_entry *entry = HOLDER_OF(block, struct cache_entry, block);
    end_live(pool, entry);
    cache->freed_ns[size_class_of(round_like_driver(block->size))] = now_ns + 1;

    if (LIKELY(is_worth_keeping(cache, entry, now_ns))) {
        entry->since_ns = now_ns;
        entry->epoch = pool_epoch(pool, idle);
        bins_make_cached(&cache->bins, entry);
        pool->budget->cached_bytes += entry->bin->held_bytes;
    } else {
        release(cache, entry);
    }
    cache_decay(pool, now_ns);
}

static struct bin *larger_fit(const struct cache *cache, uint64_t bytes)
{
    if (!is_fine(cache))
        return NULL;
    uint64_t most = min_u64(bytes * MAX_STRETCH, bytes + slack_allowed(&cache->pool));
    return bins_best_fit(&cache->bins, bytes, most);
}

static bool is_worth_keeping(const struct cache *cache, const struct cache_entry *entry,
                             uint64_t now_ns)
{
    return !entry->block.one_off && !has_expired(cache, entry->since_ns, now_ns) &&
           entry->bin->held_bytes <= cache->pool.budget->max_cached_bytes;
}

/* The cache is bounded (rule 3). */
static bool holds_too_much(const struct cache *cache)
{
    const struct pool_budget *budget = cache->pool.budget;
    if (cache->pool.shortfall_bytes > 0 || budget->cached_bytes > budget->max_cached_bytes)
        return true;
    uint64_t peak = budget->peak_live_bytes;
    return is_fine(cache) &&
           budget->live_bytes + budget->cached_bytes > peak + max_u64(peak / 2, HEADROOM_BYTES);
}

/* The entry is neither cached nor counted as live. */
static void release(struct cache *cache, struct cache_entry *entry)
{
    struct pool *pool = &cache->pool;
    struct block block = entry->block;
    pool->shortfall_bytes = minus_or_zero(pool->shortfall_bytes, entry->bin->held_bytes);
    bins_drop(&cache->bins, entry);
    pool->backend.release(pool->user, block.addr, block.bytes);
}

static void cache_decay(struct pool *pool, uint64_t now_ns)
{
    struct cache *cache = (struct cache *)pool;
    pool_update_shortfall(pool, now_ns);
    for (struct cache_entry *oldest; (oldest = bins_oldest_cached(&cache->bins));) {
        if (LIKELY(!holds_too_much(cache) && !has_expired(cache, oldest->since_ns, now_ns)))
            return;
        uncache(cache, oldest);
        release(cache, oldest);
    }
}

static uint64_t cache_expired_bytes(struct pool *pool, uint64_t now_ns)
{
    const struct cache_entry *oldest = bins_oldest_cached(&((struct cache *)pool)->bins);
    bool expired = oldest && minus_or_zero(now_ns, oldest->since_ns) > pool->options.idle_ns;
    return expired ? oldest->bin->held_bytes : 0;
}

static uint64_t cache_shrink(struct pool *pool, uint64_t goal)
{
    struct cache *cache = (struct cache *)pool;
    uint64_t released = 0;
    for (struct cache_entry *oldest;
         released < goal && (oldest = bins_oldest_cached(&cache->bins));) {
        released += oldest->bin->held_bytes;
        uncache(cache, oldest);
        release(cache, oldest);
    }
    return released;
}

/* Other threads may go on freeing during each release, so stop at what was there. */
static uint64_t cache_trim(struct pool *pool)
{
    return cache_shrink(pool, pool->budget->cached_bytes);
}

static void cache_detach(struct pool *pool, struct block *block)
{
    struct cache_entry *entry = HOLDER_OF(block, struct cache_entry, block);
    end_live(pool, entry);
    bins_drop(&((struct cache *)pool)->bins, entry);
}

static void cache_destroy(struct pool *pool)
{
    struct cache *cache = (struct cache *)pool;
    while (!list_is_empty(&cache->bins.live))
        cache_detach(pool, &HOLDER_OF(cache->bins.live.next, struct cache_entry, by_age)->block);
    for (struct cache_entry *oldest; (oldest = bins_oldest_cached(&cache->bins));) {
        uncache(cache, oldest);
        bins_drop(&cache->bins, oldest);
    }
    bins_clear(&cache->bins);
    free(cache);
}

static const char *cache_check(const struct pool *pool)
{
    const struct bins *bins = &((const struct cache *)pool)->bins;
    uint64_t live = 0, slack = 0, cached = 0;
    FOR_EACH_LINK (link, &bins->live) {
        const struct cache_entry *entry = HOLDER_OF(link, struct cache_entry, by_age);
        if (entry->block.size > entry->block.bytes || entry->block.bytes != entry->bin->bytes)
            return "a live block is too small or in the wrong bin";
        live += entry->block.size;
        slack += slack_of(entry);
    }
    FOR_EACH_LINK (link, &bins->cached)
        cached += HOLDER_OF(link, struct cache_entry, by_age)->bin->held_bytes;

    const struct pool_budget *budget = pool->budget;
    if (live > budget->live_bytes || slack > budget->slack_bytes || cached > budget->cached_bytes)
        return "the budget counts less than this pool has";
    return bins_check(bins);
}

struct pool *cache_create(void)
{
    static const struct policy policy = {
        .alloc = cache_alloc,
        .free = cache_free,
        .detach = cache_detach,
        .decay = cache_decay,
        .trim = cache_trim,
        .expired_bytes = cache_expired_bytes,
        .shrink = cache_shrink,
        .check = cache_check,
        .destroy = cache_destroy,
    };
    struct cache *cache = calloc(1, sizeof *cache);
    if (!cache)
        return NULL;
    cache->pool.policy = &policy;
    bins_init(&cache->bins);
    return &cache->pool;
}
