/* Divides the effort among the algorithms. No one order of placing suits every job, so this tries
 * several, backtracks if the problem is small, and then refines the most promising orders. */
#include "pool/planner/plan.h"

#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "base/units.h"
#include "pool/planner/problem.h"

enum {
    WORK_PER_EFFORT = 12000000,
    /* A few items need less than that, and very many need more to try each order once. */
    MAX_WORK_PER_EFFORT_AND_ITEM = 100000,
    MIN_WORK_PER_EFFORT_AND_ITEM = 120,
    SEARCH_SLICES = 12,
    SEARCH_FAILURES = 7, /* the other slices are left for refining */
    REFINED_STRATEGIES = 3,
    /* A promotion lifts a float's bits by up to 2^23, which doubles it. */
    PROMOTION_STEP = (1 << 23) / PLAN_RANDOM_END,
};

/* Which items go first. Training does best by area (size times lifetime) or lifetime. Blocks that
 * replace each other as they grow or shrink, like a key-value cache, must go in order of time. */
enum preference { LARGEST_AREA, LONGEST_LIFETIME, LARGEST_SIZE, EARLIEST_START, LATEST_END };

static const struct strategy {
    bool (*place)(struct plan_problem *problem, const struct plan_key *order);
    enum preference preference;
} strategies[] = {
    {plan_skyline, LARGEST_AREA},     {plan_skyline, EARLIEST_START},
    {plan_skyline, LONGEST_LIFETIME}, {plan_first_fit, LATEST_END},
    {plan_first_fit, LARGEST_SIZE},   {plan_skyline, LATEST_END},
    {plan_first_fit, EARLIEST_START}, {plan_skyline, LARGEST_SIZE},
};

struct planner {
    struct plan_problem problem;
    struct plan_key *order;
    uint64_t *best_offsets;
    uint64_t best_bytes;
};

/* A key that falls with the logarithm of `weight`: positive floats sort as their bits do. */
static uint32_t descending(float weight)
{
    uint32_t bits;
    memcpy(&bits, &weight, sizeof bits);
    return ~bits;
}

static void sort_by(struct planner *planner, enum preference preference)
{
    struct plan_problem *problem = &planner->problem;
    for (uint32_t i = 0; i < problem->count; i++) {
        const struct plan_item *item = &problem->items[i];
        float lifetime = (float)(item->end - item->first), size = (float)item->size;
        float weights[] = {
            [LARGEST_AREA] = lifetime * size,
            [LONGEST_LIFETIME] = lifetime,
            [LARGEST_SIZE] = size,
            [EARLIEST_START] = (float)(problem->sections - item->first),
            [LATEST_END] = (float)item->end,
        };
        uint64_t room_to_promote = UINT64_C(1) << 63;
        planner->order[i] = (struct plan_key){room_to_promote + descending(weights[preference]), i,
                                              descending(weights[LARGEST_AREA])};
    }
    plan_sort(problem, planner->order, problem->count);
}

static uint64_t top_of(const struct plan_problem *problem, uint32_t item)
{
    return problem->offsets[item] + problem->items[item].size;
}

/* Returns the total of the latest attempt. */
static uint64_t keep_if_best(struct planner *planner)
{
    const struct plan_problem *problem = &planner->problem;
    uint64_t bytes = problem->peak_bytes; /* a fixed block may be higher than any item */
    for (uint32_t i = 0; i < problem->count; i++)
        bytes = max_u64(bytes, top_of(problem, i));
    if (bytes < planner->best_bytes) {
        planner->best_bytes = bytes;
        memcpy(planner->best_offsets, problem->offsets, problem->count * sizeof(uint64_t));
    }
    return bytes;
}

static uint64_t attempt(struct planner *planner, const struct strategy *strategy)
{
    return strategy->place(&planner->problem, planner->order) ? keep_if_best(planner) : UINT64_MAX;
}

static uint64_t excess_bytes(const struct planner *planner)
{
    return planner->best_bytes - planner->problem.peak_bytes;
}

static bool worth_going_on(struct planner *planner)
{
    return excess_bytes(planner) > 0 && plan_may_go_on(&planner->problem);
}

/* Asks for the lower bound first, and after each failure for half the last improvement. */
static void search(struct planner *planner)
{
    int64_t slice = planner->problem.work_left / SEARCH_SLICES;
    for (int failures = 0; failures < SEARCH_FAILURES && worth_going_on(planner);) {
        uint64_t gain = max_u64(excess_bytes(planner) >> failures, 1);
        if (plan_search(&planner->problem, planner->best_bytes - gain, slice))
            keep_if_best(planner);
        else
            failures++;
    }
}

/* Places repeatedly, each time promoting in the order the items that ended up highest. */
static void refine(struct planner *planner, const struct strategy *strategy, int64_t work)
{
    struct plan_problem *problem = &planner->problem;
    int64_t stop_at = problem->work_left - work;
    sort_by(planner, strategy->preference);
    while (problem->work_left > stop_at && worth_going_on(planner)) {
        if (attempt(planner, strategy) == UINT64_MAX)
            return;
        uint64_t aim = problem->peak_bytes + excess_bytes(planner) / 2;
        for (uint32_t rank = 0; rank < problem->count; rank++)
            if (top_of(problem, planner->order[rank].item) > aim)
                planner->order[rank].key -= (uint64_t)plan_random(problem) * PROMOTION_STEP;
        plan_sort(problem, planner->order, problem->count);
    }
}

static enum plan_status find_best(struct planner *planner)
{
    struct plan_problem *problem = &planner->problem;
    struct plan_key results[COUNT_OF(strategies)];
    uint32_t tried = 0;
    do {
        sort_by(planner, strategies[tried].preference);
        results[tried] =
            (struct plan_key){.key = attempt(planner, &strategies[tried]), .item = tried};
    } while (++tried < COUNT_OF(strategies) && worth_going_on(planner));
    plan_sort(problem, results, tried);

    if (plan_can_search(problem))
        search(planner);
    for (uint32_t i = 0; i < REFINED_STRATEGIES && i < tried && worth_going_on(planner); i++)
        refine(planner, &strategies[results[i].item],
               problem->work_left / (REFINED_STRATEGIES - i));
    return plan_status_of(problem);
}

static int64_t work_for(uint32_t effort, uint64_t items)
{
    uint64_t work = min_u64(WORK_PER_EFFORT, items * MAX_WORK_PER_EFFORT_AND_ITEM);
    return (int64_t)(effort * max_u64(work, items * MIN_WORK_PER_EFFORT_AND_ITEM));
}

enum plan_status plan_place(struct plan_block *blocks, size_t count,
                            const struct plan_settings *settings, struct plan_totals *totals)
{
    struct planner planner = {.problem.cancel = settings->cancel, .best_bytes = UINT64_MAX};
    struct plan_problem *problem = &planner.problem;
    enum plan_status status = plan_problem_init(problem, blocks, count, settings);
    if (status == PLAN_OK) {
        problem->work_left = work_for(settings->effort, problem->count);
        planner.order = plan_array(problem, problem->count, sizeof *planner.order);
        planner.best_offsets = plan_array(problem, problem->count, sizeof *planner.best_offsets);
        status = planner.order && planner.best_offsets ? find_best(&planner) : PLAN_NO_MEMORY;
    }
    if (status == PLAN_OK) {
        for (size_t i = 0, item = 0; i < count; i++)
            blocks[i].offset = i >= settings->fixed_count && plan_needs_room(&blocks[i])
                                   ? planner.best_offsets[item++]
                                   : 0;
        *totals = (struct plan_totals){planner.best_bytes, problem->peak_bytes};
    }
    free(planner.best_offsets);
    free(planner.order);
    plan_problem_destroy(problem);
    return status;
}
