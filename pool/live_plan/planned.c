/* MEMPOOL_PLAN=auto: the arena, with an address looked up for each request of a known step.
 *
 * A plan only advises. A slot is cut from a span that is free now, like any other block, so a wrong
 * plan costs memory and time but can't make two blocks overlap. */
#include <stdlib.h>

#include "pool/live_plan/learner.h"
#include "pool/live_plan/slot.h"

enum {
    FIRST_WATCH_ALLOCS = 64,
    /* A round is as many allocations as the plan has slots. It is bad if any of them departed from
     * the plan or mapped memory. A few bad ones are an evaluation pass, or the move to the plan;
     * many call for a new one. */
    BAD_ROUND_COST = 16,
    MOST_TROUBLE = 8 * BAD_ROUND_COST,
    PROVEN_SHARE = 2, /* memory moves only after half a step has matched, which is no chance */
};

struct planned {
    struct arena arena;
    uint64_t serial;         /* allocations so far */
    struct learner *learner; /* NULL while the plan serves well */
    uint64_t watch_allocs;   /* the least for the next learner: more each time, to see more */

    struct step_plan *plan; /* or NULL */
    uint64_t
        recent_bytes[PLAN_MATCH_LENGTH]; /* a ring of the latest requests' sizes, by `serial` */
    size_t next;          /* the slot that the next request should match, or NO_POSITION */
    size_t matched;       /* requests in a row */
    uint64_t start_bytes; /* live at the plan's start, when it last came in turn */
    size_t round_left;
    bool round_is_bad;
    unsigned trouble;
    bool is_starved; /* memory could not move, since work might still touch it */
    bool has_served; /* for a whole round */
    uint64_t tightened_epoch;
    bool is_tight; /* what the arena had before the plan has been given back */
};

static void adopt(struct planned *planned, struct step_plan *plan, uint64_t watched)
{
    const struct arena *arena = &planned->arena;
    uint64_t without_plan = max_u64(arena->chunks.mapped_bytes, arena_aim_bytes(arena->peak_bytes));
    if (plan->held_bytes > min_u64(without_plan, pool_room_bytes(&arena->pool))) {
        step_plan_destroy(plan);
        return;
    }
    step_plan_destroy(planned->plan);
    learner_destroy(planned->learner);
    planned->learner = NULL;
    planned->watch_allocs = 2 * watched;
    planned->plan = plan;
    planned->next = NO_POSITION;
    planned->round_left = plan->count;
    planned->start_bytes = 0;
    planned->trouble = 0;
    planned->is_starved = planned->has_served = planned->is_tight = false;
}

/* Gives back what the arena had before the plan. */
static void tighten(struct planned *planned)
{
    struct arena *arena = &planned->arena;
    if (arena_give_back(arena, UINT64_MAX, planned->plan->region) > 0)
        planned->is_starved = false;
    planned->is_tight =
        planned->has_served && chunks_unused_bytes(&arena->chunks, &arena->zones[ZONE_LARGE]) == 0;
    planned->tightened_epoch = arena->chunks.finished_epoch;
}

static void end_round(struct planned *planned)
{
    planned->has_served |= !planned->round_is_bad;
    if (planned->round_is_bad)
        planned->trouble = min_u64(planned->trouble + BAD_ROUND_COST, MOST_TROUBLE);
    else
        planned->trouble -= planned->trouble > 0;

    if (planned->trouble == MOST_TROUBLE && !planned->learner) {
        planned->learner = learner_create(planned->watch_allocs);
    } else if (planned->trouble == 0) {
        learner_destroy(planned->learner);
        planned->learner = NULL;
    }
    planned->round_left = planned->plan->count;
    planned->round_is_bad = false;
}

static struct period_item request_ago(const void *pool, size_t age)
{
    const struct planned *planned = pool;
    return (struct period_item){planned->recent_bytes[(planned->serial - age) % PLAN_MATCH_LENGTH],
                                planned->arena.live_bytes};
}

/* After a deviation. A match takes several requests, and those would be in the way of the plan, so
 * a step's first request is also recognised by its size and by how little is live. */
static size_t find_place(const struct planned *planned, uint64_t bytes)
{
    const struct step_plan *plan = planned->plan;
    size_t at = period_index_find(&plan->index, planned, request_ago, UINT64_MAX);
    if (at != NO_POSITION && plan->slots[at].bytes == bytes)
        return at;
    bool is_low = planned->arena.live_bytes <= arena_aim_bytes(planned->start_bytes);
    return is_low && plan->slots[plan->start].bytes == bytes ? plan->start : NO_POSITION;
}

/* The slot for this request, or NULL if it departs from the plan. */
static struct slot *follow(struct planned *planned, uint64_t bytes)
{
    const struct step_plan *plan = planned->plan;
    if (UNLIKELY(planned->round_left == 0))
        end_round(planned);
    planned->round_left--;
    planned->recent_bytes[planned->serial % PLAN_MATCH_LENGTH] = bytes;
    size_t at = planned->next;
    if (UNLIKELY(at == NO_POSITION || plan->slots[at].bytes != bytes)) {
        at = find_place(planned, bytes);
        planned->round_is_bad = true;
        planned->matched = 0;
    } else if (at == plan->start) {
        planned->start_bytes = planned->arena.live_bytes;
    }
    planned->matched++;
    /* A busy device is likeliest to be idle as a step starts, or when it is seen to have moved on.
     */
    if (UNLIKELY(planned->is_starved || (planned->has_served && !planned->is_tight)) &&
        at != NO_POSITION &&
        (at == plan->start || planned->arena.chunks.finished_epoch > planned->tightened_epoch))
        tighten(planned);
    planned->next = at == NO_POSITION ? NO_POSITION : at + 1 < plan->count ? at + 1 : 0;
    return at == NO_POSITION ? NULL : &plan->slots[at];
}

static struct range common_part(struct range a, struct range b)
{
    uint64_t addr = max_u64(a.addr, b.addr);
    return (struct range){addr, minus_or_zero(min_u64(range_end(a), range_end(b)), addr)};
}

/* Moves a chunk into the gap. Memory that is not idle yet moves in a later step. */
static bool map_for(struct planned *planned, struct span *gap, const struct slot *slot)
{
    struct arena *arena = &planned->arena;
    struct range region = planned->plan->region;
    uint64_t peak = arena->peak_bytes, bytes = arena_largest_chunk(arena, peak);
    uint64_t addr = max_u64(slot->addr, gap->block.addr);
    bool is_hole = addr < region.addr; /* whose residents have gone */
    if (is_hole || planned->matched <= planned->plan->period / PROVEN_SHARE)
        return false;
    struct range chunk = {addr - (addr - region.addr) % bytes, bytes};
    chunk = common_part(common_part(chunk, region), span_range(gap));

    uint64_t aim = min_u64(arena_aim_bytes(peak), pool_room_bytes(&arena->pool));
    uint64_t most = max_u64(arena->chunks.mapped_bytes, arena_aim_bytes(planned->plan->held_bytes));
    uint64_t over = minus_or_zero(arena->chunks.mapped_bytes + chunk.bytes, aim);
    if (over > 0)
        arena_give_back(arena, over, region);
    planned->is_starved = arena->chunks.mapped_bytes + chunk.bytes > max_u64(most, aim);
    if (planned->is_starved && spans_best_fit(&arena->zones[ZONE_LARGE], slot->bytes))
        return false; /* otherwise the arena would have to grow too */
    /* Giving back may have merged the gap with a neighbour. */
    gap = slot_find_span(arena, &(struct slot){.addr = chunk.addr});
    return chunks_map_range(&arena->chunks, &arena->zones[ZONE_PLANNED], gap, chunk, &gap) ==
           POOL_OK;
}

/* The free span that has all of the slot, or NULL. Sets `*mapped` if it took the backend. */
static struct span *span_for(struct planned *planned, const struct slot *slot, bool *mapped)
{
    for (;; *mapped = true) {
        struct span *span = slot_gap_or_span(&planned->arena, slot);
        if (LIKELY(!span || span->kind == SPAN_FREE))
            return span;
        if (!map_for(planned, span, slot))
            return NULL;
    }
}

/* Memory that the plan isn't using now comes second. A block that wraps stays out of it: there it
 * could displace its own successor, step after step. */
static int fall_back(struct planned *planned, const struct slot *slot, uint64_t size,
                     struct block **out)
{
    struct arena *arena = &planned->arena;
    uint64_t bytes = round_up(size, DRIVER_ALIGNMENT);
    bool may_borrow = bytes > ARENA_SMALL_BYTES && !(slot && (slot->wraps || !slot->addr)) &&
                      planned->plan && !spans_best_fit(&arena->zones[ZONE_LARGE], bytes);
    struct span *span = may_borrow ? spans_best_fit(&arena->zones[ZONE_PLANNED], bytes) : NULL;
    return span ? arena_take(arena, span, span->block.addr, size, out)
                : arena_alloc(&arena->pool, size, 0, out);
}

static int place(struct planned *planned, uint64_t size, struct block **out)
{
    struct slot *slot = planned->plan ? follow(planned, round_up(size, DRIVER_ALIGNMENT)) : NULL;
    bool mapped = false, has_address = slot && slot->addr;
    struct span *span = has_address ? span_for(planned, slot, &mapped) : NULL;
    if (!span) {
        planned->round_is_bad |= has_address;
        return fall_back(planned, slot, size, out);
    }
    int status = arena_take(&planned->arena, span, slot->addr, size, out);
    if (status == POOL_OK) {
        (*out)->hit = !mapped;
        (*out)->planned = true;
        slot_note_taken(planned->plan, slot, HOLDER_OF(*out, struct span, block), planned->serial);
    }
    return status;
}

static int planned_alloc(struct pool *pool, uint64_t size, uint64_t now_ns, struct block **out)
{
    (void)now_ns;
    struct planned *planned = (struct planned *)pool;
    uint64_t watched;
    struct step_plan *plan =
        planned->learner ? learner_take_plan(planned->learner, &watched) : NULL;
    if (UNLIKELY(plan))
        adopt(planned, plan, watched);
    int status = place(planned, size, out);
    if (status != POOL_OK)
        return status;
    struct block *block = *out;
    HOLDER_OF(block, struct span, block)->serial = planned->serial++;
    planned->round_is_bad |= !block->hit;
    if (planned->learner)
        learner_note_alloc(planned->learner, block->bytes,
                           planned->arena.live_bytes - block->bytes);
    return POOL_OK;
}

static void planned_free(struct pool *pool, struct block *block, bool idle, uint64_t now_ns)
{
    struct planned *planned = (struct planned *)pool;
    if (planned->learner)
        learner_note_free(planned->learner,
                          planned->serial - HOLDER_OF(block, struct span, block)->serial);
    arena_free(pool, block, idle, now_ns);
    /* This may drop the lock. In an allocation, a capture could then begin before the barrier. */
    if (planned->learner)
        learner_try(planned->learner, &planned->arena, planned->serial);
}

static void planned_destroy(struct pool *pool)
{
    struct planned *planned = (struct planned *)pool;
    learner_destroy(planned->learner);
    step_plan_destroy(planned->plan);
    arena_destroy(pool);
}

struct pool *planned_create(void)
{
    static const struct policy policy = {
        .alloc = planned_alloc,
        .free = planned_free,
        .decay = arena_decay,
        .trim = arena_trim,
        .shrink = arena_shrink,
        .shrinks_by_unmapping = true,
        .stranded_bytes = arena_stranded_bytes,
        .check = arena_check,
        .destroy = planned_destroy,
    };
    struct planned *planned = calloc(1, sizeof *planned);
    if (!planned)
        return NULL;
    arena_init(&planned->arena, &policy);
    planned->learner = learner_create(FIRST_WATCH_ALLOCS);
    return &planned->arena.pool;
}
