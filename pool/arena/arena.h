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

    /* Deferred frees: blocks that were freed without a wait and are kept out of the free lists, so
     * that requests go to memory that needs no barrier. Once there is none, one barrier serves them
     * all. */
    struct span *deferred[MAX_DEFERRED];
    unsigned deferred_count;
    uint64_t deferred_bytes;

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

static inline struct spans *arena_zone_for(struct arena *arena, uint64_t bytes)
{
    return &arena->zones[bytes <= ARENA_SMALL_BYTES ? ZONE_SMALL : ZONE_LARGE];
}

static inline void arena_flush_deferred(struct arena *arena)
{
    for (unsigned i = 0; i < arena->deferred_count; i++) {
        struct span *span = arena->deferred[i];
        spans_change(arena_zone_at(arena, span->block.addr), span, span_range(span), SPAN_FREE,
                     span->epoch);
    }
    arena->deferred_count = 0;
    arena->deferred_bytes = 0;
}

/* Maps memory until `*out` is a free span of at least `bytes`. */
int arena_grow(struct arena *arena, uint64_t bytes, struct span **out);

/* Whether waiting made more memory idle. Other calls may run meanwhile. */
bool arena_wait_for_device(struct arena *arena);

/* Hands out the part of a free span that starts at `addr`, as a hit. */
int arena_take(struct arena *arena, struct span *span, uint64_t addr, uint64_t size,
               struct block **out);

/* Unmaps idle chunks outside `keep` until `goal_bytes` have gone, and returns how many did. Never
 * waits. */
uint64_t arena_give_back(struct arena *arena, uint64_t goal_bytes, struct range keep);

/* The most that the arena aims to hold with this peak. */
uint64_t arena_aim_bytes(uint64_t peak);

uint64_t arena_largest_chunk(const struct arena *arena, uint64_t peak);

/* The sum of the live blocks, as asked for (`size`) and as set aside (`bytes`). */
struct block arena_sum_live(const struct arena *arena);
