/* What the cache and the arena share behind pool.h: the table of their functions, the budget, the
 * barrier's epochs and the reserve. For pool/ alone. */
#pragma once

#include "base/macros.h"
#include "pool/pool.h"
#include "pool/size_class.h"

struct policy {
    int (*alloc)(struct pool *pool, uint64_t size, uint64_t now_ns, struct block **out);
    void (*free)(struct pool *pool, struct block *block, bool idle, uint64_t now_ns);
    void (*detach)(struct pool *pool, struct block *block);
    void (*tidy)(struct pool *pool, uint64_t now_ns);
    uint64_t (*trim)(struct pool *pool);
    const char *(*check)(const struct pool *pool);
    void (*destroy)(struct pool *pool);
};

/* The first member of each policy's own state. */
struct pool {
    const struct policy *policy;
    struct pool_budget *budget;
    struct pool_backend backend;
    void *user;
    struct options options;

    /* Memory that work may still touch is stamped with the epoch in which it was freed, and memory
     * that none can with 0. A barrier ends the epoch, which clears all earlier stamps at once. */
    uint64_t epoch;

    uint64_t shortfall_bytes; /* how far the device is below its reserve, as last seen */
    uint64_t next_look_ns;    /* when to ask the device again; 0 after the pool has grown */
};

/* These return a zeroed pool with its `policy` set, or NULL. */
struct pool *cache_create(void);

void pool_look_at_device(struct pool *pool, uint64_t now_ns);

static inline void pool_update_shortfall(struct pool *pool, uint64_t now_ns)
{
    if (UNLIKELY(now_ns >= pool->next_look_ns))
        pool_look_at_device(pool, now_ns);
}

static inline uint64_t pool_stamp(const struct pool *pool, bool idle)
{
    return idle ? 0 : pool->epoch;
}

static inline bool pool_needs_barrier(const struct pool *pool, uint64_t stamp)
{
    return stamp == pool->epoch;
}

/* Makes memory with this stamp safe to hand out. */
static inline int pool_order_after(struct pool *pool, uint64_t stamp)
{
    if (!pool_needs_barrier(pool, stamp))
        return POOL_OK;
    int status = pool->backend.barrier(pool->user);
    if (status == POOL_OK)
        pool->epoch++;
    return status;
}

static inline void budget_add_live(struct pool_budget *budget, uint64_t size)
{
    budget->live_bytes += size;
    budget->peak_live_bytes = max_u64(budget->peak_live_bytes, budget->live_bytes);
}
