/* The arena: a pool that splits and merges blocks in one reserved virtual address range, and maps
 * physical chunks under them on demand. live_plan/ builds on it. Private to pool/, under pool.h's
 * lock. */
#pragma once

#include "pool/arena/chunks.h"

/* Small blocks often live long, so they get addresses of their own, where they pin no large chunk.
 * The last zone exists only under MEMPOOL_PLAN=auto. */
enum zone { ZONE_SMALL, ZONE_LARGE, ZONE_PLANNED, ZONES };
#define ARENA_SMALL_BYTES (64 * KIB)

enum { MAX_DEFERRED = 32 };

struct arena {
    struct pool pool;
    struct chunks chunks;
    uint64_t addr, zone_bytes; /* the zones lie side by side; 0 until the range is reserved */
    uint64_t live_bytes;       /* as set aside, like the peak */
    uint64_t peak_bytes;
    uint64_t moved_bytes; /* lately */
    uint64_t allocs_since_decay;
    uint64_t next_poll_ns;
    uint64_t freed_ns;         /* of the last free */
    uint64_t one_off_freed_ns; /* the time of the last such free, plus 1; or 0 */
    bool is_remapping;         /* see arena_begin_remapping */

    /* Deferred frees: blocks that were freed without a wait and are kept out of the free lists, so
     * that requests go to memory that needs no barrier. Once there is none, one barrier serves them
     * all. */
    struct span *deferred[MAX_DEFERRED];
    unsigned deferred_count;
    uint64_t deferred_bytes;
    uint64_t least_deferred_bytes; /* how many may be, whatever the peak */
    uint64_t spare_bytes;          /* mapped so that more frees can be deferred */

    /* Deferred coalescing, for a loop that makes one temporary: if the newest block is the next to
     * be freed, it stays whole and out of the free lists until the next call. A request for its
     * size then gets it with no merge, search or split, and best fit would choose the same place.
     * Keeping more blocks whole changes their places, and jobs then hold more. */
    struct span *newest, *unmerged;

    struct spans zones[ZONES];
};

/* The rows of its policy. */
int arena_alloc(struct pool *pool, uint64_t size, uint64_t now_ns, struct block **out);
void arena_free(struct pool *pool, struct block *block, bool idle, uint64_t now_ns);
void arena_decay(struct pool *pool, uint64_t now_ns);
uint64_t arena_trim(struct pool *pool);
uint64_t arena_shrink(struct pool *pool, uint64_t goal_bytes);
uint64_t arena_stranded_bytes(struct pool *pool);
const char *arena_check(const struct pool *pool);
void arena_destroy(struct pool *pool);

/* `arena` is zeroed, and is the start of an allocation that its policy's `destroy` frees. */
void arena_init(struct arena *arena, const struct policy *policy);

static inline struct spans *arena_zone_at(struct arena *arena, uint64_t addr)
{
    uint64_t offset = addr - arena->addr;
    return &arena->zones[(offset >= arena->zone_bytes) + (offset >= 2 * arena->zone_bytes)];
}

/* Under `auto` with no limit, the arena stands in for cuMemAlloc in any program. It then takes no
 * more pages than the driver would, within 1% of the device, and spends some memory on speed.
 * Otherwise it packs as tightly as it can. */
static inline bool arena_mimics_driver(const struct arena *arena)
{
    return arena->pool.mimics_driver;
}

static inline struct spans *arena_zone_for(struct arena *arena, uint64_t bytes)
{
    uint64_t small_bytes = arena_mimics_driver(arena) ? DRIVER_SMALL_BYTES : ARENA_SMALL_BYTES;
    return &arena->zones[bytes <= small_bytes ? ZONE_SMALL : ZONE_LARGE];
}

/* The page that a block touches beyond those that cuMemAlloc would give it, or 0. */
static inline uint64_t arena_slack_at(const struct arena *arena, uint64_t addr, uint64_t bytes)
{
    if (bytes <= DRIVER_SMALL_BYTES || !arena_mimics_driver(arena))
        return 0;
    bool straddles = addr % DRIVER_PAGE_BYTES > -bytes % DRIVER_PAGE_BYTES;
    return straddles ? DRIVER_PAGE_BYTES : 0;
}

/* False if arena_decay has nothing to do. */
static inline bool arena_decay_is_due(const struct arena *arena, uint64_t now_ns)
{
    return now_ns >= arena->next_poll_ns || now_ns >= arena->pool.next_query_ns ||
           arena->pool.shortfall_bytes > 0 ||
           minus_or_zero(now_ns, arena->freed_ns) > arena->pool.options.idle_ns;
}

/* Puts the deferred and the unmerged blocks in the free lists. */
void arena_flush_deferred(struct arena *arena);

/* One thread at a time maps or unmaps, or two would take each other's chunks. Waits, with the lock
 * dropped, until it can set `is_remapping`; the caller clears that. False if the other thread will
 * never finish. */
bool arena_begin_remapping(struct arena *arena);

/* Maps memory until `*out` is a free span of at least `bytes`. */
int arena_grow(struct arena *arena, uint64_t bytes, struct span **out);

/* For a request that would need a barrier: a span of new memory instead, if pool_earns_spare says
 * so. Else NULL. Other calls may run meanwhile. */
struct span *arena_add_spare(struct arena *arena, uint64_t bytes);

/* Whether waiting made more memory idle. Other calls may run meanwhile. */
bool arena_wait_for_device(struct arena *arena);

/* Hands out the part of a free span that starts at `addr`, as a hit. */
int arena_take(struct arena *arena, struct span *span, uint64_t addr, uint64_t size,
               struct block **out);

/* Unmaps idle chunks outside `keep` until `goal_bytes` have gone, and returns how many did. Never
 * waits for the device. */
uint64_t arena_give_back(struct arena *arena, uint64_t goal_bytes, struct range keep);

/* The same, for a caller that is remapping already. */
uint64_t arena_unmap_idle(struct arena *arena, uint64_t goal_bytes, struct range keep);

/* The most that the arena aims to hold with this peak. */
uint64_t arena_aim_bytes(uint64_t peak);

uint64_t arena_largest_chunk(const struct arena *arena, uint64_t peak);

struct arena_sums {
    uint64_t asked_bytes, set_aside_bytes; /* before and after rounding */
    uint64_t slack_bytes;                  /* see arena_slack_at */
};

/* Over the live blocks. */
struct arena_sums arena_sum_live(const struct arena *arena);
