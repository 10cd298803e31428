/* Cache misses: what size to ask the driver for, and when to take a spare block. */
#include "pool/cache/cache.h"

/* The class below counts too, or a size that creeps up would cost two blocks in every class. */
static bool was_freed_lately(const struct cache *cache, uint64_t bytes, uint64_t now_ns)
{
    unsigned class = size_class_of(bytes);
    uint64_t freed_ns = max_u64(cache->freed_ns[class], cache->freed_ns[class - 1]);
    return freed_ns && !has_expired(cache, freed_ns, now_ns);
}

/* The slack is claimed first, since other calls may run during `acquire`. cuMemGetInfo costs more
 * than a small block does, so while the reserve is far off, several blocks share one query. */
static int acquire(struct pool *pool, uint64_t size, uint64_t bytes, uint64_t *addr)
{
    uint64_t slack = round_like_driver(bytes) - round_like_driver(size);
    pool->budget->slack_bytes += slack;
    int status = pool->backend.acquire(pool->user, bytes, addr);
    pool->budget->slack_bytes -= slack;
    pool->leeway_bytes = minus_or_zero(pool->leeway_bytes, round_like_driver(bytes));
    if (status != POOL_OK || pool->leeway_bytes == 0)
        pool->next_query_ns = 0;
    return status;
}

/* Retries at the exact size before it releases the cache, because cuMemFree waits for the device
 * (rule 5: no new way to hang). */
static int acquire_or_make_room(struct pool *pool, uint64_t size, uint64_t *bytes, uint64_t *addr)
{
    int status = acquire(pool, size, *bytes, addr);
    uint64_t exact = round_like_driver(size);
    if (status == POOL_NO_MEMORY && *bytes > exact)
        status = acquire(pool, size, *bytes = exact, addr);
    if (status == POOL_NO_MEMORY && pool_trim(pool) > 0)
        status = acquire(pool, size, *bytes, addr);
    return status;
}

/* What `fine` asks for when blocks of about this size come and go. */
static uint64_t with_room_to_grow(const struct cache *cache, uint64_t bytes)
{
    uint64_t top = round_like_driver(size_class_top(bytes));
    return top - bytes <= slack_allowed(&cache->pool) ? top : bytes;
}

/* Hands out what `acquire` gave. */
static int adopt(struct cache *cache, struct block block, uint64_t now_ns, struct block **out)
{
    struct pool *pool = &cache->pool;
    struct cache_entry *entry = bins_add(&cache->bins, block.bytes);
    if (!entry) {
        pool->backend.release(pool->user, block.addr, block.bytes);
        return POOL_NO_MEMORY;
    }
    entry->block = block;
    *out = make_live(pool, entry, block.size, now_ns);
    return POOL_OK;
}

int cache_grow(struct cache *cache, uint64_t size, bool exact, uint64_t now_ns, struct block **out)
{
    struct pool *pool = &cache->pool;
    uint64_t least = round_by_rule(&pool->options, size), addr;
    bool recurs = was_freed_lately(cache, least, now_ns);
    uint64_t bytes = is_fine(cache) && recurs && !exact ? with_room_to_grow(cache, least) : least;
    int status = acquire_or_make_room(pool, size, &bytes, &addr);
    if (status != POOL_OK)
        return status;

    /* A block under the pool's rounded size would never match a request. */
    bool one_off = bytes < least || (is_fine(cache) && !recurs && bytes >= ONE_OFF_BYTES);
    return adopt(cache, (struct block){addr, size, bytes, .one_off = one_off}, now_ns, out);
}

int cache_order_or_add_spare(struct cache *cache, struct cache_entry *entry, uint64_t size,
                             uint64_t now_ns, struct block **out)
{
    struct pool *pool = &cache->pool;
    const struct pool_budget *budget = pool->budget;
    uint64_t held_bytes = budget->live_bytes + budget->cached_bytes + entry->bin->held_bytes;
    if (is_fine(cache) && pool_earns_spare(pool, held_bytes, budget->peak_live_bytes)) {
        struct block spare = {.size = size, .bytes = entry->bin->bytes};
        int status = acquire(pool, size, spare.bytes, &spare.addr);
        /* Other calls may have taken `entry` meanwhile, so the search starts afresh. */
        if (status == POOL_NO_MEMORY)
            return pool_alloc(pool, size, now_ns, out);
        return status == POOL_OK ? adopt(cache, spare, now_ns, out) : status;
    }
    int status = pool_order_after(pool, entry->epoch);
    if (status == POOL_OK)
        *out = reuse(cache, entry, size, now_ns);
    return status;
}
