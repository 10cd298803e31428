/* The pool behind MEMPOOL_PLAN=auto: an arena that learns the program's step, and then serves each
 * request at the address that was planned for it, its *slot*.
 *
 * A plan only advises. A slot is cut from a span that is free now, like any other block, so a wrong
 * plan costs memory and time but can't make two blocks overlap. */
#include <stdlib.h>

#include "pool/live_plan/learner.h"
#include "pool/live_plan/slot.h"

enum {
    FIRST_MIN_ALLOCS = 64,
    /* A window is as many allocations as the plan has slots. It is bad if any of them missed its
     * slot or needed cuMemMap. A few bad ones are an evaluation pass, or the switch to the plan;
     * many call for a new plan. */
    BAD_WINDOW_SCORE = 16,
    REPLAN_SCORE = 8 * BAD_WINDOW_SCORE,
    CONFIRMED_SHARE = 2, /* chunks are remapped only once half a step has matched */
};

struct planned {
    struct arena arena;
    uint64_t serial;         /* allocations so far */
    struct learner *learner; /* NULL while the plan serves well */
    uint64_t min_allocs;     /* the next learner's minimum; doubles, to find longer steps */

    struct step_plan *plan;                   /* or NULL */
    uint64_t recent_bytes[PLAN_MATCH_LENGTH]; /* request sizes: a ring, by `serial` */
    size_t next;          /* the slot that the next request should match, or NO_POSITION */
    size_t matched;       /* requests in a row */
    uint64_t start_bytes; /* live when the plan's first slot last matched */
    size_t window_left;
    bool window_is_bad;
    unsigned miss_score;
    bool remap_blocked; /* no chunk could be remapped: queued work may still use them */
    bool had_good_window;
    uint64_t trimmed_epoch;
    bool trimmed; /* the chunks from before the plan have been released */
};

static void adopt(struct planned *planned, struct step_plan *plan, uint64_t observed)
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
    planned->min_allocs = 2 * observed;
    planned->plan = plan;
    planned->next = NO_POSITION;
    planned->window_left = plan->count;
    planned->start_bytes = 0;
    planned->miss_score = 0;
    planned->remap_blocked = planned->had_good_window = planned->trimmed = false;
}

/* Releases the idle chunks outside the plan's region. */
static void trim_old_chunks(struct planned *planned)
{
    struct arena *arena = &planned->arena;
    if (arena_give_back(arena, UINT64_MAX, planned->plan->region) > 0)
        planned->remap_blocked = false;
    planned->trimmed = planned->had_good_window &&
                       chunks_unused_bytes(&arena->chunks, &arena->zones[ZONE_LARGE]) == 0;
    planned->trimmed_epoch = arena->chunks.finished_epoch;
}

static void end_window(struct planned *planned)
{
    planned->had_good_window |= !planned->window_is_bad;
    if (planned->window_is_bad)
        planned->miss_score = min_u64(planned->miss_score + BAD_WINDOW_SCORE, REPLAN_SCORE);
    else
        planned->miss_score -= planned->miss_score > 0;

    if (planned->miss_score == REPLAN_SCORE && !planned->learner) {
        planned->learner = learner_create(planned->min_allocs);
    } else if (planned->miss_score == 0) {
        learner_destroy(planned->learner);
        planned->learner = NULL;
    }
    planned->window_left = planned->plan->count;
    planned->window_is_bad = false;
}

static struct period_item request_ago(const void *pool, size_t age)
{
    const struct planned *planned = pool;
    return (struct period_item){planned->recent_bytes[(planned->serial - age) % PLAN_MATCH_LENGTH],
                                planned->arena.live_bytes};
}

/* After a deviation. A match takes several requests, and those would be in the way of the plan, so
 * a step's first request is also recognised by its size and by how little is live. */
static size_t resynchronise(const struct planned *planned, uint64_t bytes)
{
    const struct step_plan *plan = planned->plan;
    size_t at = period_index_find(&plan->index, planned, request_ago, UINT64_MAX);
    if (at != NO_POSITION && plan->slots[at].bytes == bytes)
        return at;
    bool is_low = planned->arena.live_bytes <= arena_aim_bytes(planned->start_bytes);
    return is_low && plan->slots[plan->start].bytes == bytes ? plan->start : NO_POSITION;
}

/* The slot for this request, or NULL if it deviates from the plan. */
static struct slot *match_slot(struct planned *planned, uint64_t bytes)
{
    const struct step_plan *plan = planned->plan;
    if (UNLIKELY(planned->window_left == 0))
        end_window(planned);
    planned->window_left--;
    planned->recent_bytes[planned->serial % PLAN_MATCH_LENGTH] = bytes;
    size_t at = planned->next;
    if (UNLIKELY(at == NO_POSITION || plan->slots[at].bytes != bytes)) {
        at = resynchronise(planned, bytes);
        planned->window_is_bad = true;
        planned->matched = 0;
    } else if (at == plan->start) {
        planned->start_bytes = planned->arena.live_bytes;
    }
    planned->matched++;
    /* Unmapping needs the work on a chunk to have finished. That is likeliest as a step starts, or
     * just after another epoch of frees has. */
    if (UNLIKELY(planned->remap_blocked || (planned->had_good_window && !planned->trimmed)) &&
        at != NO_POSITION &&
        (at == plan->start || planned->arena.chunks.finished_epoch > planned->trimmed_epoch))
        trim_old_chunks(planned);
    planned->next = at == NO_POSITION ? NO_POSITION : at + 1 < plan->count ? at + 1 : 0;
    return at == NO_POSITION ? NULL : &plan->slots[at];
}

/* Maps a chunk into the gap under a slot, and releases idle ones elsewhere to make up for it. If
 * none is idle yet, a later step tries again. */
static bool map_for(struct planned *planned, struct span *gap, const struct slot *slot)
{
    struct arena *arena = &planned->arena;
    struct range region = planned->plan->region;
    uint64_t peak = arena->peak_bytes, bytes = arena_largest_chunk(arena, peak);
    uint64_t addr = max_u64(slot->addr, gap->block.addr);
    bool is_hole = addr < region.addr; /* whose neighbours have been freed */
    if (is_hole || planned->matched <= planned->plan->period / CONFIRMED_SHARE)
        return false;
    struct range chunk = {addr - (addr - region.addr) % bytes, bytes};
    chunk = range_overlap(range_overlap(chunk, region), span_range(gap));

    uint64_t aim = min_u64(arena_aim_bytes(peak), pool_room_bytes(&arena->pool));
    uint64_t most = max_u64(arena->chunks.mapped_bytes, arena_aim_bytes(planned->plan->held_bytes));
    uint64_t over = minus_or_zero(arena->chunks.mapped_bytes + chunk.bytes, aim);
    if (over > 0)
        arena_give_back(arena, over, region);
    planned->remap_blocked = arena->chunks.mapped_bytes + chunk.bytes > max_u64(most, aim);
    if (planned->remap_blocked && spans_best_fit(&arena->zones[ZONE_LARGE], slot->bytes))
        return false; /* otherwise the arena would have to grow too */
    /* Releasing may have merged the gap with a neighbour. */
    gap = slot_find_span(arena, planned->plan, &(struct slot){.addr = chunk.addr});
    return chunks_map_range(&arena->chunks, &arena->zones[ZONE_PLANNED], gap, chunk, &gap) ==
           POOL_OK;
}

/* The free span that contains the whole slot, or NULL. Sets `*mapped` if it had to map memory. */
static struct span *span_for(struct planned *planned, const struct slot *slot, bool *mapped)
{
    for (;; *mapped = true) {
        struct span *span = slot_gap_or_span(&planned->arena, planned->plan, slot);
        if (LIKELY(!span || span->kind == SPAN_FREE))
            return span;
        if (!map_for(planned, span, slot))
            return NULL;
    }
}

/* For a request without a usable slot: best fit in the ordinary zone, or else in memory that the
 * plan isn't using now. A block that wraps stays out of the latter, where it could displace the
 * next step's, again and again. */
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
    struct slot *slot =
        planned->plan ? match_slot(planned, round_up(size, DRIVER_ALIGNMENT)) : NULL;
    bool mapped = false, has_address = slot && slot->addr;
    struct span *span = has_address ? span_for(planned, slot, &mapped) : NULL;
    if (!span) {
        planned->window_is_bad |= has_address;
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
    uint64_t observed;
    struct step_plan *plan =
        planned->learner ? learner_take_plan(planned->learner, &observed) : NULL;
    if (UNLIKELY(plan))
        adopt(planned, plan, observed);
    int status = place(planned, size, out);
    if (status != POOL_OK)
        return status;
    struct block *block = *out;
    HOLDER_OF(block, struct span, block)->serial = planned->serial++;
    planned->window_is_bad |= !block->hit;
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
    /* Here and not in an allocation: it may drop the lock, and a capture could then begin before
     * the allocation's barrier. */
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
    planned->learner = learner_create(FIRST_MIN_ALLOCS);
    return &planned->arena.pool;
}
