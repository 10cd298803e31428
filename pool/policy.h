/* What the cache and the arena have in common: their table of functions, the epochs that decide
 * when a barrier is needed, and MEMPOOL_RESERVE. Private to pool/, under pool.h's lock. */
#pragma once

#include "base/macros.h"
#include "pool/pool.h"
#include "pool/size_class.h"

#define ONE_OFF_BYTES (256 * MIB)     /* from this size, only a size that recurs is cached */
#define SPARE_BYTES (128 * MIB)       /* over the peak; well short of forcing releases */
#define PINNED_SLACK_BYTES (64 * MIB) /* in place of 1% of a device */

struct policy {
    int (*alloc)(struct pool *pool, uint64_t size, uint64_t now_ns, struct block **out);
    void (*free)(struct pool *pool, struct block *block, bool idle, uint64_t now_ns);
    void (*detach)(struct pool *pool, struct block *block);
    void (*decay)(struct pool *pool, uint64_t now_ns); /* NULL if memory is kept until a trim */
    uint64_t (*trim)(struct pool *pool);
    uint64_t (*stranded_bytes)(struct pool *pool);                 /* NULL if there are never any */
    uint64_t (*expired_bytes)(struct pool *pool, uint64_t now_ns); /* NULL unless blocks age */
    uint64_t (*shrink)(struct pool *pool, uint64_t goal_bytes);    /* NULL if it can only trim */
    bool shrinks_by_unmapping;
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
    bool mimics_driver; /* see arena_mimics_driver */

    /* A free that didn't wait for the device gets the next epoch, and any other gets 0. So one
     * barrier or wait makes all memory freed before it reusable, by moving one number. */
    uint64_t last_epoch;
    uint64_t ordered_epoch; /* memory freed up to this epoch needs no barrier */

    unsigned wasteful_barriers; /* see pool_earns_spare */

    uint64_t shortfall_bytes; /* how far the device is below its reserve, as last seen */
    uint64_t next_query_ns;   /* when to ask the device again; 0 after the pool has grown */
    uint64_t leeway_bytes;    /* how much more the cache may grow without such a query */
};

/* These return a zeroed pool with its `policy` set, or NULL. */
struct pool *cache_create(void);
struct pool *arena_create(void);
struct pool *planned_create(void);

int cache_alloc_exact(struct pool *pool, uint64_t size, uint64_t now_ns, struct block **out);

void pool_query_free_bytes(struct pool *pool, uint64_t now_ns);

static inline void pool_update_shortfall(struct pool *pool, uint64_t now_ns)
{
    if (UNLIKELY(now_ns >= pool->next_query_ns))
        pool_query_free_bytes(pool, now_ns);
}

/* The most that the pool could hold; 0 for pinned memory. */
static inline uint64_t pool_room_bytes(const struct pool *pool)
{
    return min_u64(pool->budget->capacity_bytes, pool->options.limit_bytes);
}

/* What live blocks may take beyond what cuMemAlloc would have: 1% of the device (rule 2). */
static inline uint64_t pool_slack_limit(const struct pool *pool)
{
    uint64_t room = pool_room_bytes(pool);
    return room ? room / 100 : PINNED_SLACK_BYTES;
}

static inline uint64_t pool_epoch(struct pool *pool, bool idle)
{
    return idle ? 0 : ++pool->last_epoch;
}

static inline bool pool_needs_barrier(const struct pool *pool, uint64_t epoch)
{
    return epoch > pool->ordered_epoch;
}

static inline uint64_t pool_spare_limit(const struct pool *pool)
{
    return min_u64(SPARE_BYTES, pool_room_bytes(pool) / 100);
}

/* A barrier costs more than a hit, and holds every stream up. While barriers keep covering few
 * frees each, a pool now and then takes spare memory in place of one, and uses its blocks in turn.
 * Call where a barrier is due; `held_bytes` includes the spare. */
static inline bool pool_earns_spare(struct pool *pool, uint64_t held_bytes, uint64_t peak_bytes)
{
    enum { FREES_PER_BARRIER = 32, WASTEFUL_PER_SPARE = 32 };
    if (pool->last_epoch - pool->ordered_epoch >= FREES_PER_BARRIER || pool->shortfall_bytes > 0 ||
        held_bytes > peak_bytes + pool_spare_limit(pool))
        return false;
    return ++pool->wasteful_barriers % WASTEFUL_PER_SPARE == 0;
}

/* Makes memory with this epoch safe to hand out. */
static inline int pool_order_after(struct pool *pool, uint64_t epoch)
{
    if (!pool_needs_barrier(pool, epoch))
        return POOL_OK;
    int status = pool->backend.barrier(pool->user);
    if (status == POOL_OK)
        pool->ordered_epoch = pool->last_epoch;
    return status;
}

static inline void budget_add_live(struct pool_budget *budget, uint64_t size)
{
    budget->live_bytes += size;
    budget->peak_live_bytes = max_u64(budget->peak_live_bytes, budget->live_bytes);
    budget->periods[0].peak_bytes = max_u64(budget->periods[0].peak_bytes, budget->live_bytes);
}
