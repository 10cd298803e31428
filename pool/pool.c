/* Hands each call to the pool's policy. */
#include "pool/policy.h"

/* cuMemGetInfo costs 6 us, so this keeps it under 0.1% of a thread that does nothing but free. */
#define QUERY_EVERY_NS (10 * NS_PER_MS)
/* But it can cost 10 ms with 10^6 blocks, and every free would then ask. */
#define LONGEST_WITHOUT_QUERY_NS NS_PER_S
enum { PAUSE_PER_QUERY = 50 };
/* More than a page's worth of small blocks can take, however the driver packs them. */
#define NEAR_RESERVE_BYTES (4 * DRIVER_PAGE_BYTES)

struct pool *pool_create(const struct options *options, struct pool_budget *budget,
                         const struct pool_backend *backend, void *user)
{
    bool pinned = budget->capacity_bytes == 0;
    bool uses_arena = pool_kind_uses_arena(options->pool) && !pinned;
    struct pool *pool = !uses_arena                  ? cache_create()
                        : options->plan == PLAN_AUTO ? planned_create()
                                                     : arena_create();
    if (!pool)
        return NULL;
    pool->budget = budget;
    pool->backend = *backend;
    pool->user = user;
    pool->options = *options;
    pool->mimics_driver = options->pool == POOL_AUTO && options->limit_bytes == OPTION_UNLIMITED;
    if (pool_kind_uses_arena(options->pool) && pinned)
        pool->options.pool = POOL_FINE;
    return pool;
}

void pool_destroy(struct pool *pool)
{
    if (pool)
        pool->policy->destroy(pool);
}

int pool_alloc(struct pool *pool, uint64_t size, uint64_t now_ns, struct block **out)
{
    if (UNLIKELY(size > MAX_POOLED_BYTES))
        return POOL_NO_MEMORY;
    return pool->policy->alloc(pool, size, now_ns, out);
}

int pool_alloc_exact(struct pool *pool, uint64_t size, uint64_t now_ns, struct block **out)
{
    if (pool->options.pool != POOL_FINE || size > MAX_POOLED_BYTES)
        return pool_alloc(pool, size, now_ns, out);
    return cache_alloc_exact(pool, size, now_ns, out);
}

void pool_free(struct pool *pool, struct block *block, bool idle, uint64_t now_ns)
{
    if (UNLIKELY(block->imported))
        block->freed = true;
    else
        pool->policy->free(pool, block, idle, now_ns);
}

void pool_end_import(struct pool *pool, struct block *block, uint64_t now_ns)
{
    block->imported = false;
    if (block->freed)
        pool_free(pool, block, false, now_ns);
}

void pool_detach(struct pool *pool, struct block *block)
{
    pool->policy->detach(pool, block);
}

void pool_decay(struct pool *pool, uint64_t now_ns)
{
    if (pool->policy->decay)
        pool->policy->decay(pool, now_ns);
}

uint64_t pool_trim(struct pool *pool)
{
    return pool->policy->trim(pool);
}

uint64_t pool_stranded_bytes(struct pool *pool)
{
    return pool->policy->stranded_bytes ? pool->policy->stranded_bytes(pool) : 0;
}

const char *pool_check(const struct pool *pool)
{
    return pool->policy->check(pool);
}

void pool_query_free_bytes(struct pool *pool, uint64_t now_ns)
{
    pool->next_query_ns = now_ns + QUERY_EVERY_NS;
    pool->leeway_bytes = DRIVER_PAGE_BYTES;
    uint64_t reserve_bytes = pool->budget->capacity_bytes / 100 * pool->options.reserve_percent;
    if (reserve_bytes == 0 || !pool->backend.free_bytes)
        return;
    uint64_t took_ns;
    uint64_t free_bytes = pool->backend.free_bytes(pool->user, &took_ns);
    if (pool->next_query_ns != 0) /* or another thread has grown the pool meanwhile */
        pool->next_query_ns += min_u64(PAUSE_PER_QUERY * took_ns, LONGEST_WITHOUT_QUERY_NS);
    pool->shortfall_bytes = minus_or_zero(reserve_bytes, free_bytes);
    if (free_bytes < reserve_bytes + NEAR_RESERVE_BYTES)
        pool->leeway_bytes = 0;
}

uint64_t driver_rounded(uint64_t size)
{
    return size > MAX_POOLED_BYTES ? size : round_like_driver(size);
}
