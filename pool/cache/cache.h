/* The caching pool, for `fine`, `round` and `naive`: each block is a whole driver allocation, kept
 * after its free and reused for a request of about its size. Private to pool/, under pool.h's lock.
 */
#pragma once

#include "pool/cache/bins.h"
#include "pool/policy.h"

enum { SLACK_SHARE = 2 };

#define HEADROOM_BYTES (256 * MIB) /* what a small job may hold over its peak */

struct cache {
    struct pool pool;
    struct bins bins;

    uint64_t freed_ns[SIZE_CLASSES]; /* the time of its last free, plus 1; or 0 */
};

/* Serves a request that no cached block fits; if `exact`, without rounding up to its class. */
int cache_grow(struct cache *cache, uint64_t size, bool exact, uint64_t now_ns, struct block **out);

/* Serves a request whose cached block, `entry`, needs a barrier. */
int cache_order_or_add_spare(struct cache *cache, struct cache_entry *entry, uint64_t size,
                             uint64_t now_ns, struct block **out);

static inline bool is_fine(const struct cache *cache)
{
    return cache->pool.options.pool == POOL_FINE;
}

/* The internal fragmentation (slack) that one more block may have, so that the total stays under 1%
 * of the device (rule 2). Giving each block a share of what is left saves more driver calls than
 * letting a few large blocks use it all. */
static inline uint64_t slack_allowed(const struct pool *pool)
{
    return minus_or_zero(pool_slack_limit(pool), pool->budget->slack_bytes) / SLACK_SHARE;
}

static inline bool has_expired(const struct cache *cache, uint64_t since_ns, uint64_t now_ns)
{
    return is_fine(cache) && minus_or_zero(now_ns, since_ns) > cache->pool.options.idle_ns;
}

static inline uint64_t slack_of(const struct cache_entry *entry)
{
    return entry->bin->held_bytes - round_like_driver(entry->block.size);
}

static inline struct block *make_live(struct pool *pool, struct cache_entry *entry, uint64_t size,
                                      uint64_t now_ns)
{
    entry->block.size = size;
    entry->since_ns = now_ns;
    budget_add_live(pool->budget, size);
    pool->budget->slack_bytes += slack_of(entry);
    return &entry->block;
}

static inline void uncache(struct cache *cache, struct cache_entry *entry)
{
    bins_make_live(&cache->bins, entry);
    cache->pool.budget->cached_bytes -= entry->bin->held_bytes;
}

static inline struct block *reuse(struct cache *cache, struct cache_entry *entry, uint64_t size,
                                  uint64_t now_ns)
{
    uncache(cache, entry);
    return make_live(&cache->pool, entry, size, now_ns);
}
