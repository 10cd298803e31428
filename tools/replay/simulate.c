#include "tools/replay/simulate.h"

#include <stdlib.h>

#include "pool/pool.h"
#include "pool/router.h"
#include "pool/size_class.h"

enum { LIMIT_STEPS_PER_PEAK = 2048 }; /* the search stops within 0.05%, or 1 MiB */

struct replay {
    const struct options *options;
    uint64_t capacity_bytes;
    uint64_t held_bytes;
    uint64_t outside_bytes; /* the part that OP_HELD_ONLY holds */
    uint64_t live_bytes;
    uint64_t next_addr;
    struct pool *pool;     /* NULL for POOL_OFF */
    struct block **blocks; /* by slot; NULL for a block of the driver's own */
    struct router router;
    struct outcome outcome;
};

static int hold(struct replay *replay, uint64_t bytes)
{
    uint64_t room = min_u64(replay->capacity_bytes, replay->options->limit_bytes);
    if (bytes > room - replay->held_bytes)
        return POOL_NO_MEMORY;
    struct outcome *outcome = &replay->outcome;
    replay->held_bytes += bytes;
    outcome->peak_held_bytes = max_u64(outcome->peak_held_bytes, replay->held_bytes);
    outcome->driver_allocs++;
    outcome->driver_bytes += bytes;
    return POOL_OK;
}

static int device_reserve(void *user, uint64_t size, uint64_t *addr)
{
    struct replay *replay = user;
    *addr = replay->next_addr;
    replay->next_addr += size;
    return POOL_OK;
}

static int device_acquire(void *user, uint64_t size, uint64_t *addr)
{
    device_reserve(user, size, addr);
    return hold(user, driver_rounded(size));
}

static int device_map(void *user, uint64_t addr, uint64_t size)
{
    (void)addr;
    return hold(user, size);
}

static void device_release(void *user, uint64_t addr, uint64_t size)
{
    (void)addr;
    ((struct replay *)user)->held_bytes -= driver_rounded(size);
}

static int device_unmap(void *user, uint64_t addr, uint64_t size)
{
    device_release(user, addr, size);
    return POOL_OK;
}

static uint64_t device_free_bytes(void *user, uint64_t *took_ns)
{
    *took_ns = 0;
    const struct replay *replay = user;
    return replay->capacity_bytes - replay->held_bytes;
}

/* Every free is idle, as under MEMPOOL_FREE=sync, so nothing calls for a barrier or a wait. */
static const struct pool_backend counting_device = {
    .acquire = device_acquire,
    .release = device_release,
    .free_bytes = device_free_bytes,
    .reserve = device_reserve,
    .map = device_map,
    .unmap = device_unmap,
};

static int take_from_pool(struct replay *replay, const struct replay_op *request, bool churns)
{
    struct block **block = &replay->blocks[request->slot];
    int status =
        (churns ? pool_alloc : pool_alloc_exact)(replay->pool, request->size, request->t_ns, block);
    if (status == POOL_OK) {
        replay->outcome.hits += (*block)->hit;
        replay->outcome.planned_allocs += (*block)->planned;
    }
    return status;
}

/* What a request that bypasses the pool takes from the device. */
static uint64_t direct_bytes(const struct replay_op *request)
{
    if (request->kind == OP_LIVE_ONLY)
        return 0;
    return request->kind == OP_HELD_ONLY ? request->size : driver_rounded(request->size);
}

static bool take_directly(struct replay *replay, uint64_t bytes)
{
    if (bytes == 0 || hold(replay, bytes) == POOL_OK)
        return true;
    return replay->pool && pool_trim(replay->pool) > 0 && hold(replay, bytes) == POOL_OK;
}

static bool replay_alloc(struct replay *replay, const struct replay_op *request)
{
    struct outcome *outcome = &replay->outcome;
    struct route_query query = {.requester = request->requester};
    if (request->kind == OP_MALLOC && request->size > 0 &&
        router_route(&replay->router, replay->options, &query, request->stack, request->size) ==
            ROUTE_POOL) {
        if (take_from_pool(replay, request, query.churns) != POOL_OK)
            return false;
    } else if (!take_directly(replay, direct_bytes(request))) {
        return false;
    }
    if (request->kind == OP_HELD_ONLY) {
        replay->outside_bytes += request->size;
    } else {
        outcome->allocs++;
        replay->live_bytes += request->size;
        outcome->peak_live_bytes = max_u64(outcome->peak_live_bytes, replay->live_bytes);
    }
    return true;
}

static void replay_free(struct replay *replay, const struct replay_op *request)
{
    if (request->kind == OP_HELD_ONLY) {
        /* Its counterpart may lie in a stretch of summary. */
        uint64_t bytes = min_u64(request->size, replay->outside_bytes);
        replay->outside_bytes -= bytes;
        replay->held_bytes -= bytes;
        return;
    }
    replay->live_bytes -= request->size;
    if (request->kind == OP_MALLOC)
        router_note_free(&replay->router, request->stack);
    struct block **block = &replay->blocks[request->slot];
    if (*block)
        pool_free(replay->pool, *block, true, request->t_ns);
    else
        replay->held_bytes -= direct_bytes(request);
    *block = NULL;
}

struct outcome simulate(const struct sequence *sequence, const struct options *options)
{
    struct pool_budget budget = {sequence->capacity_bytes, .max_cached_bytes = OPTION_UNLIMITED};
    struct replay replay = {
        .options = options,
        .capacity_bytes = sequence->capacity_bytes,
        .router = ROUTER_EMPTY,
        .next_addr = DRIVER_PAGE_BYTES,
        .blocks = must_calloc(sequence->slot_count + 1, sizeof(struct block *)),
    };
    if (options->pool != POOL_OFF)
        replay.pool = must(pool_create(options, &budget, &counting_device, &replay));

    FOR_EACH (request, &sequence->requests) {
        if (request->is_free) {
            replay_free(&replay, request);
        } else if (!replay_alloc(&replay, request)) {
            replay.outcome.refused_bytes = request->size;
            break;
        }
    }
    replay.outcome.final_held_bytes = replay.held_bytes;
    pool_destroy(replay.pool);
    router_clear(&replay.router);
    free(replay.blocks);
    return replay.outcome;
}

static bool finishes(const struct sequence *sequence, struct options options, uint64_t limit_bytes)
{
    options.limit_bytes = limit_bytes;
    return !simulate(sequence, &options).refused_bytes;
}

/* In whole MiB, so that the answer can be typed. */
static uint64_t least_limit(const struct sequence *sequence, const struct options *options,
                            const struct outcome *unlimited)
{
    if (unlimited->refused_bytes)
        return OPTION_UNLIMITED;
    uint64_t low = 0, high = round_up(unlimited->peak_held_bytes, MIB) / MIB;
    /* A limit changes what a pool does, so what it held without one may not be enough. All limits
     * from the device's size on do the same. */
    for (; !finishes(sequence, *options, high * MIB); high += high / 8 + 1)
        if (high * MIB >= sequence->capacity_bytes)
            return OPTION_UNLIMITED;
    uint64_t below_live = minus_or_zero(unlimited->peak_live_bytes, 1) / MIB;
    if (below_live < high && !finishes(sequence, *options, below_live * MIB))
        low = below_live;
    while (high - low > max_u64(high / LIMIT_STEPS_PER_PEAK, 1)) {
        uint64_t middle = low + (high - low) / 2;
        *(finishes(sequence, *options, middle * MIB) ? &high : &low) = middle;
    }
    return high * MIB;
}

struct outcome simulate_and_find_limit(const struct sequence *sequence,
                                       const struct options *options)
{
    struct options without_limit = *options;
    without_limit.limit_bytes = OPTION_UNLIMITED;
    struct outcome unlimited = simulate(sequence, &without_limit);
    struct outcome outcome =
        options->limit_bytes == OPTION_UNLIMITED ? unlimited : simulate(sequence, options);
    outcome.least_limit_bytes = least_limit(sequence, options, &unlimited);
    return outcome;
}

void outcome_add(struct outcome *total, const struct outcome *part)
{
    total->allocs += part->allocs;
    total->hits += part->hits;
    total->planned_allocs += part->planned_allocs;
    total->final_held_bytes = max_u64(total->final_held_bytes, part->final_held_bytes);
    total->driver_allocs += part->driver_allocs;
    total->driver_bytes += part->driver_bytes;
    total->peak_live_bytes = max_u64(total->peak_live_bytes, part->peak_live_bytes);
    total->peak_held_bytes = max_u64(total->peak_held_bytes, part->peak_held_bytes);
    total->refused_bytes = max_u64(total->refused_bytes, part->refused_bytes);
    total->least_limit_bytes = max_u64(total->least_limit_bytes, part->least_limit_bytes);
}
