/* The input and the helpers that the planner's three algorithms share. Private to pool/planner/;
 * each call of plan_place owns one problem.
 *
 * Time is compressed into sections, one for each maximal set of blocks that are live together. Two
 * blocks are live together exactly if they share a section. An item is a block to be placed. */
#pragma once

#include <stdbool.h>

#include "pool/planner/plan.h"

struct plan_item {
    uint32_t first; /* the sections first <= s < end */
    uint32_t end;
    uint64_t size;
};

struct plan_problem {
    struct plan_item *items;
    uint32_t count;
    uint32_t sections;
    uint64_t *base;       /* the top of the fixed blocks in each section */
    uint64_t *live_bytes; /* of each section, fixed blocks included */
    uint64_t peak_bytes;  /* the most of those */
    uint64_t *offsets;    /* of each item, from the latest attempt */
    int64_t work_left;    /* a unit takes about a nanosecond */
    uint64_t random;
    const atomic_bool *cancel;
    bool has_fixed;
    bool cancelled;
    bool out_of_memory;
};

/* Once this is not PLAN_OK it stays so, even if the caller takes its cancellation back. */
static inline enum plan_status plan_status_of(struct plan_problem *problem)
{
    if (problem->cancel && atomic_load_explicit(problem->cancel, memory_order_relaxed))
        problem->cancelled = true;
    if (problem->out_of_memory)
        return PLAN_NO_MEMORY;
    return problem->cancelled ? PLAN_CANCELLED : PLAN_OK;
}

static inline bool plan_abandoned(struct plan_problem *problem)
{
    return plan_status_of(problem) != PLAN_OK;
}

static inline bool plan_may_go_on(struct plan_problem *problem)
{
    return problem->work_left > 0 && !plan_abandoned(problem);
}

enum { PLAN_RANDOM_END = 1 << 16 };

/* Below PLAN_RANDOM_END, from Knuth's 64-bit linear congruential generator. */
static inline uint32_t plan_random(struct plan_problem *problem)
{
    problem->random = problem->random * UINT64_C(6364136223846793005) + 1;
    return problem->random >> 48;
}

/* Zeroed, and released with free(). NULL sets `out_of_memory`. */
void *plan_array(struct plan_problem *problem, size_t count, size_t size);

/* Cuts time into sections, and makes an item of each block that isn't empty or fixed, in order. */
enum plan_status plan_problem_init(struct plan_problem *problem, const struct plan_block *blocks,
                                   size_t count, const struct plan_settings *settings);
void plan_problem_destroy(struct plan_problem *problem);

static inline bool plan_needs_room(const struct plan_block *block)
{
    return block->size > 0 && block->lower < block->upper;
}

struct plan_key {
    uint64_t key;
    uint32_t item;
    uint32_t tie;
};

/* By rising key, then tie, then item. Leaves them as they are once the plan is abandoned. */
void plan_sort(struct plan_problem *problem, struct plan_key *keys, size_t count);

/* Each of these makes one attempt, and returns whether it filled `offsets`. */

/* Fills the range from the bottom up, preferring items early in `order`. It costs so little that
 * it finishes even with no work left. */
bool plan_skyline(struct plan_problem *problem, const struct plan_key *order);

/* Puts each item of `order` in turn into the lowest gap that takes it. */
bool plan_first_fit(struct plan_problem *problem, const struct plan_key *order);

/* Backtracks, for at most `work`, to a plan within `capacity`. Only if plan_can_search. */
bool plan_search(struct plan_problem *problem, uint64_t capacity, int64_t work);
bool plan_can_search(const struct plan_problem *problem);
