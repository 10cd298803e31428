/* The cache of whole driver allocations: `fine`, `round` and `naive`. */
#include <stdlib.h>

#include "pool/bins.h"
#include "pool/policy.h"

enum {
    MAX_STRETCH = 4, /* `fine` reuses a block of up to this many times the request */
    SLACK_SHARE = 2,
};

#define HEADROOM_BYTES (256 * MIB)    /* rule 3: small jobs may hold this much over their peak */
#define ONE_OFF_BYTES (256 * MIB)     /* rule 4: from here, a size must recur to be kept */
#define PINNED_SLACK_BYTES (64 * MIB) /* in place of 1% of a device */

struct cache {
    struct pool pool;
    struct bins bins;
    uint64_t freed_ns[SIZE_CLASSES]; /* one past the class's last free; 0 if there was none */
};

static struct bin *larger_fit(const struct cache *cache, uint64_t bytes);
static int grow(struct cache *cache, uint64_t size, uint64_t now_ns, struct block **out);
static bool is_worth_keeping(const struct cache *cache, const struct entry *entry, uint64_t now_ns);
static void release(struct cache *cache, struct entry *entry);
static void cache_tidy(struct pool *pool, uint64_t now_ns);

static uint64_t slack_of(const struct entry *entry)
{
    return entry->bin->held_bytes - round_like_driver(entry->block.size);
}

static struct block *begin_life(struct pool *pool, struct entry *entry, uint64_t size,
                                uint64_t now_ns)
{
    entry->block.size = size;
    entry->since_ns = now_ns;
    budget_add_live(pool->budget, size);
    pool->budget->slack_bytes += slack_of(entry);
    return &entry->block;
}

static void end_life(struct pool *pool, const struct entry *entry)
{
    pool->budget->live_bytes -= entry->block.size;
    pool->budget->slack_bytes -= slack_of(entry);
}

static void uncache(struct cache *cache, struct entry *entry)
{
    bins_make_live(&cache->bins, entry);
    cache->pool.budget->cached_bytes -= entry->bin->held_bytes;
}

static int cache_alloc(struct pool *pool, uint64_t size, uint64_t now_ns, struct block **out)
{
    struct cache *cache = (struct cache *)pool;
    uint64_t bytes = round_by_rule(&pool->options, size);
    struct bin *bin = bins_exact_fit(&cache->bins, bytes);
    if (!bin && !(bin = larger_fit(cache, bytes)))
        return grow(cache, size, now_ns, out);

    /* The newest, so that spare blocks age and go back; but the oldest may save a barrier. */
    struct entry *entry = HOLDER_OF(bin->cached.next, struct entry, in_bin);
    if (pool_needs_barrier(pool, entry->stamp))
        entry = HOLDER_OF(bin->cached.prev, struct entry, in_bin);
    int status = pool_order_after(pool, entry->stamp);
    if (status != POOL_OK)
        return status;

    uncache(cache, entry);
    *out = begin_life(pool, entry, size, now_ns);
    return POOL_OK;
}

static void cache_free(struct pool *pool, struct block *block, bool idle, uint64_t now_ns)
{
    struct cache *cache = (struct cache *)pool;
    struct entry *entry = HOLDER_OF(block, struct entry, block);
    end_life(pool, entry);
    cache->freed_ns[size_class_of(round_like_driver(block->size))] = now_ns + 1;

    if (LIKELY(is_worth_keeping(cache, entry, now_ns))) {
        entry->since_ns = now_ns;
        entry->stamp = pool_stamp(pool, idle);
        bins_make_cached(&cache->bins, entry);
        pool->budget->cached_bytes += entry->bin->held_bytes;
    } else {
        release(cache, entry);
    }
    cache_tidy(pool, now_ns);
}

static bool is_fine(const struct cache *cache)
{
    return cache->pool.options.pool == POOL_FINE;
}

/* Rule 2: the slack that one more block may have. A share of what is left saves more driver calls
 * than letting a few large blocks use it all. */
static uint64_t slack_allowed(const struct pool *pool)
{
    uint64_t room = pool_room_bytes(pool);
    uint64_t limit = room ? room / 100 : PINNED_SLACK_BYTES;
    return minus_or_zero(limit, pool->budget->slack_bytes) / SLACK_SHARE;
}

static struct bin *larger_fit(const struct cache *cache, uint64_t bytes)
{
    if (!is_fine(cache))
        return NULL;
    uint64_t most = min_u64(bytes * MAX_STRETCH, bytes + slack_allowed(&cache->pool));
    return bins_best_fit(&cache->bins, bytes, most);
}

static bool has_expired(const struct cache *cache, uint64_t since_ns, uint64_t now_ns)
{
    return is_fine(cache) && minus_or_zero(now_ns, since_ns) > cache->pool.options.idle_ns;
}

/* The class below counts too, or a size that creeps up would cost two blocks in every class. */
static bool was_freed_lately(const struct cache *cache, uint64_t bytes, uint64_t now_ns)
{
    unsigned class = size_class_of(bytes);
    uint64_t freed_ns = max_u64(cache->freed_ns[class], cache->freed_ns[class - 1]);
    return freed_ns && !has_expired(cache, freed_ns, now_ns);
}

static bool is_worth_keeping(const struct cache *cache, const struct entry *entry, uint64_t now_ns)
{
    return !entry->block.one_off && !has_expired(cache, entry->since_ns, now_ns) &&
           entry->bin->held_bytes <= cache->pool.budget->max_cached_bytes;
}

/* Rule 3. */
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
static void release(struct cache *cache, struct entry *entry)
{
    struct pool *pool = &cache->pool;
    struct block block = entry->block;
    pool->shortfall_bytes = minus_or_zero(pool->shortfall_bytes, entry->bin->held_bytes);
    bins_drop(&cache->bins, entry);
    pool->backend.release(pool->user, block.addr, block.bytes);
}

static void cache_tidy(struct pool *pool, uint64_t now_ns)
{
    struct cache *cache = (struct cache *)pool;
    pool_update_shortfall(pool, now_ns);
    for (struct entry *oldest; (oldest = bins_oldest_cached(&cache->bins));) {
        if (LIKELY(!holds_too_much(cache) && !has_expired(cache, oldest->since_ns, now_ns)))
            return;
        uncache(cache, oldest);
        release(cache, oldest);
    }
}

static uint64_t cache_trim(struct pool *pool)
{
    struct cache *cache = (struct cache *)pool;
    /* Other threads may go on freeing during each release, so stop at what was there. */
    uint64_t goal = pool->budget->cached_bytes, released = 0;
    for (struct entry *oldest; released < goal && (oldest = bins_oldest_cached(&cache->bins));) {
        released += oldest->bin->held_bytes;
        uncache(cache, oldest);
        release(cache, oldest);
    }
    return released;
}

/* The slack is claimed first, since other calls may run during `acquire`. */
static int acquire(struct pool *pool, uint64_t size, uint64_t bytes, uint64_t *addr)
{
    uint64_t slack = round_like_driver(bytes) - round_like_driver(size);
    pool->budget->slack_bytes += slack;
    int status = pool->backend.acquire(pool->user, bytes, addr);
    pool->budget->slack_bytes -= slack;
    pool->next_look_ns = 0;
    return status;
}

/* Rule 5: gives up the rounding before the cache, because releasing waits for the device. */
static int acquire_or_make_room(struct pool *pool, uint64_t size, uint64_t *bytes, uint64_t *addr)
{
    int status = acquire(pool, size, *bytes, addr);
    uint64_t exact = round_like_driver(size);
    if (status == POOL_NO_MEMORY && *bytes > exact)
        status = acquire(pool, size, *bytes = exact, addr);
    if (status == POOL_NO_MEMORY && cache_trim(pool) > 0)
        status = acquire(pool, size, *bytes, addr);
    return status;
}

/* What `fine` asks for when blocks of about this size come and go. */
static uint64_t with_room_to_grow(const struct cache *cache, uint64_t bytes)
{
    uint64_t top = round_like_driver(size_class_top(bytes));
    return top - bytes <= slack_allowed(&cache->pool) ? top : bytes;
}

static int grow(struct cache *cache, uint64_t size, uint64_t now_ns, struct block **out)
{
    struct pool *pool = &cache->pool;
    uint64_t least = round_by_rule(&pool->options, size), addr;
    bool recurs = was_freed_lately(cache, least, now_ns);
    uint64_t bytes = is_fine(cache) && recurs ? with_room_to_grow(cache, least) : least;
    int status = acquire_or_make_room(pool, size, &bytes, &addr);
    if (status != POOL_OK)
        return status;

    struct entry *entry = bins_add(&cache->bins, bytes);
    if (!entry) {
        pool->backend.release(pool->user, addr, bytes);
        return POOL_NO_MEMORY;
    }
    entry->block.addr = addr;
    /* No request would ever match a block that is smaller than its rule says. */
    entry->block.one_off = bytes < least || (is_fine(cache) && !recurs && bytes >= ONE_OFF_BYTES);
    *out = begin_life(pool, entry, size, now_ns);
    return POOL_OK;
}

static void cache_detach(struct pool *pool, struct block *block)
{
    struct entry *entry = HOLDER_OF(block, struct entry, block);
    end_life(pool, entry);
    bins_drop(&((struct cache *)pool)->bins, entry);
}

static void cache_destroy(struct pool *pool)
{
    struct cache *cache = (struct cache *)pool;
    while (!list_is_empty(&cache->bins.live))
        cache_detach(pool, &HOLDER_OF(cache->bins.live.next, struct entry, by_age)->block);
    for (struct entry *oldest; (oldest = bins_oldest_cached(&cache->bins));) {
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
        const struct entry *entry = HOLDER_OF(link, struct entry, by_age);
        if (entry->block.size > entry->block.bytes || entry->block.bytes != entry->bin->bytes)
            return "a live block is too small or in the wrong bin";
        live += entry->block.size;
        slack += slack_of(entry);
    }
    FOR_EACH_LINK (link, &bins->cached)
        cached += HOLDER_OF(link, struct entry, by_age)->bin->held_bytes;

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
        .tidy = cache_tidy,
        .trim = cache_trim,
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
