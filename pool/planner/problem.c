#include "pool/planner/problem.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/units.h"

enum { WORK_PER_COMPARISON = 7 };

void *plan_array(struct plan_problem *problem, size_t count, size_t size)
{
    void *array = calloc(count ? count : 1, size);
    problem->out_of_memory |= !array;
    return array;
}

static int compare_keys(const void *left, const void *right)
{
    const struct plan_key *a = left, *b = right;
    if (a->key != b->key)
        return SMALLER_FIRST(a->key, b->key);
    if (a->tie != b->tie)
        return SMALLER_FIRST(a->tie, b->tie);
    return SMALLER_FIRST(a->item, b->item);
}

void plan_sort(struct plan_problem *problem, struct plan_key *keys, size_t count)
{
    if (plan_abandoned(problem))
        return;
    qsort(keys, count, sizeof *keys, compare_keys);
    for (size_t run = 1; run < count; run *= 2)
        problem->work_left -= (int64_t)count * WORK_PER_COMPARISON;
}

static enum plan_status validate(const struct plan_block *blocks, size_t count, uint64_t alignment)
{
    if (__builtin_popcountll(alignment) != 1)
        return PLAN_INVALID;
    if (count > PLAN_MAX_BLOCKS)
        return PLAN_TOO_LARGE;
    uint64_t bytes = 0;
    for (size_t i = 0; i < count; i++) {
        if (blocks[i].upper < blocks[i].lower)
            return PLAN_INVALID;
        if (blocks[i].size > PLAN_MAX_BYTES)
            return PLAN_TOO_LARGE;
        bytes += round_up(blocks[i].size, alignment);
        if (bytes > PLAN_MAX_BYTES)
            return PLAN_TOO_LARGE;
    }
    return PLAN_OK;
}

/* At one time, blocks end before others start. */
enum lifetime_edge { EDGE_END, EDGE_START };

/* A section closes at each end that follows a start. */
static void cut_sections(struct plan_problem *problem, const struct plan_key *edges)
{
    uint64_t live_bytes = 0;
    for (size_t e = 0; e < 2 * (size_t)problem->count; e++) {
        struct plan_item *item = &problem->items[edges[e].item];
        if (edges[e].tie == EDGE_START) {
            item->first = problem->sections;
            live_bytes += item->size;
            continue;
        }
        if (edges[e - 1].tie == EDGE_START)
            problem->live_bytes[problem->sections++] = live_bytes;
        item->end = problem->sections;
        live_bytes -= item->size;
    }
}

/* Removes the first `count` items, which are fixed, and sets `base` from them. */
static void remove_fixed(struct plan_problem *problem, uint32_t count)
{
    for (uint32_t i = 0; i < count && !plan_abandoned(problem); i++) {
        const struct plan_item *item = &problem->items[i];
        for (uint32_t s = item->first; s < item->end; s++) {
            problem->live_bytes[s] -= min_u64(item->size, problem->base[s]);
            problem->base[s] = max_u64(item->size, problem->base[s]);
        }
    }
    problem->has_fixed = count > 0;
    problem->count -= count;
    memmove(problem->items, problem->items + count, problem->count * sizeof *problem->items);
    for (uint32_t s = 0; s < problem->sections; s++)
        problem->peak_bytes = max_u64(problem->peak_bytes, problem->live_bytes[s]);
}

enum plan_status plan_problem_init(struct plan_problem *problem, const struct plan_block *blocks,
                                   size_t count, const struct plan_settings *settings)
{
    uint64_t alignment = settings->alignment;
    uint32_t fixed_items = 0;
    enum plan_status status = validate(blocks, count, alignment);
    if (status != PLAN_OK)
        return status;
    problem->items = plan_array(problem, count, sizeof *problem->items);
    problem->base = plan_array(problem, count, sizeof *problem->base);
    problem->live_bytes = plan_array(problem, count, sizeof *problem->live_bytes);
    problem->offsets = plan_array(problem, count, sizeof *problem->offsets);
    struct plan_key *edges = plan_array(problem, 2 * count, sizeof *edges);
    for (size_t i = 0, e = 0; i < count && !problem->out_of_memory; i++) {
        if (!plan_needs_room(&blocks[i]))
            continue;
        fixed_items += i < settings->fixed_count;
        edges[e++] = (struct plan_key){blocks[i].lower, problem->count, EDGE_START};
        edges[e++] = (struct plan_key){blocks[i].upper, problem->count, EDGE_END};
        problem->items[problem->count++].size = round_up(blocks[i].size, alignment);
    }
    plan_sort(problem, edges, 2 * (size_t)problem->count);
    if (!plan_abandoned(problem)) {
        cut_sections(problem, edges);
        remove_fixed(problem, fixed_items);
    }
    free(edges);
    return plan_status_of(problem);
}

void plan_problem_destroy(struct plan_problem *problem)
{
    free(problem->items);
    free(problem->base);
    free(problem->live_bytes);
    free(problem->offsets);
}
