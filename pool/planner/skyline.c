/* Skyline packing. The tops of the placed items form a skyline over time. Each valley in it takes
 * the preferred item that lies within it or, if there is none, is raised to its lower neighbour. */
#include <stdlib.h>

#include "base/units.h"
#include "pool/planner/problem.h"

#define NO_RANK UINT32_MAX
#define WALL UINT64_MAX /* the height before the first section and after the last */

enum { WORK_PER_NODE = 8, WORK_PER_ITEM = 150, MAX_TREE_DEPTH = 32 };

/* Summarises the unplaced items below it. A rank is a position in the order. */
struct rank_node {
    uint32_t best_rank;
    uint32_t latest_first;
    uint32_t earliest_end;
};

/* Node n has children 2n and 2n + 1. The leaves follow the Z-order curve through (first, end), so
 * a subtree holds similar lifetimes and a search can skip most subtrees whole. */
struct unplaced {
    struct rank_node *nodes;
    uint32_t leaves;
};

/* A horizontal piece of the skyline. */
struct skyline_piece {
    uint32_t first;
    uint32_t end;
    uint64_t height;
};

/* The segments in time order, as two stacks around the current one, each on a WALL. */
struct skyline {
    struct skyline_piece *before;
    struct skyline_piece *after;
};

static const struct rank_node empty_node = {NO_RANK, 0, UINT32_MAX};

static uint64_t spread_bits(uint64_t bits)
{
    bits = (bits | bits << 16) & UINT64_C(0x0000ffff0000ffff);
    bits = (bits | bits << 8) & UINT64_C(0x00ff00ff00ff00ff);
    bits = (bits | bits << 4) & UINT64_C(0x0f0f0f0f0f0f0f0f);
    bits = (bits | bits << 2) & UINT64_C(0x3333333333333333);
    return (bits | bits << 1) & UINT64_C(0x5555555555555555);
}

static void update_node(struct rank_node *nodes, size_t n)
{
    const struct rank_node *left = &nodes[2 * n], *right = left + 1;
    nodes[n] = (struct rank_node){min_u64(left->best_rank, right->best_rank),
                                  max_u64(left->latest_first, right->latest_first),
                                  min_u64(left->earliest_end, right->earliest_end)};
}

static void fill_tree(struct plan_problem *problem, const struct plan_key *order,
                      struct unplaced *tree)
{
    struct plan_key *curve = plan_array(problem, problem->count, sizeof *curve);
    if (!curve)
        return;
    for (uint32_t rank = 0; rank < problem->count; rank++) {
        const struct plan_item *item = &problem->items[order[rank].item];
        curve[rank] = (struct plan_key){
            .key = spread_bits(item->first) << 1 | spread_bits(item->end), .item = rank};
    }
    plan_sort(problem, curve, problem->count);

    struct rank_node *leaves = tree->nodes + tree->leaves;
    for (uint32_t i = 0; i < problem->count; i++) {
        const struct plan_item *item = &problem->items[order[curve[i].item].item];
        leaves[i] = (struct rank_node){curve[i].item, item->first, item->end};
    }
    for (uint32_t i = problem->count; i < tree->leaves; i++)
        leaves[i] = empty_node;
    for (uint32_t n = tree->leaves - 1; n > 0; n--)
        update_node(tree->nodes, n);
    free(curve);
}

/* Removes the best-ranked item that lies within `valley`, and returns its rank or NO_RANK. */
static uint32_t take_best(struct plan_problem *problem, struct unplaced *tree,
                          struct skyline_piece valley)
{
    uint32_t pending[MAX_TREE_DEPTH] = {1}, depth = 1;
    uint32_t best_rank = NO_RANK, best_leaf = 0;
    while (depth > 0) {
        uint32_t n = pending[--depth];
        const struct rank_node *node = &tree->nodes[n];
        problem->work_left -= WORK_PER_NODE;
        if (node->best_rank >= best_rank || node->latest_first < valley.first ||
            node->earliest_end > valley.end)
            continue;
        if (n >= tree->leaves) {
            best_rank = node->best_rank;
            best_leaf = n;
            continue;
        }
        uint32_t better = 2 * n + (tree->nodes[2 * (size_t)n].best_rank != node->best_rank);
        pending[depth++] = better ^ 1;
        pending[depth++] = better;
    }
    tree->nodes[best_leaf] = empty_node; /* node 0 is unused */
    for (uint32_t n = best_leaf / 2; n > 0; n /= 2)
        update_node(tree->nodes, n);
    return best_rank;
}

/* Walks downhill from `segment`, joining level neighbours, until both sides are higher. */
static struct skyline_piece find_valley(struct skyline *skyline, struct skyline_piece segment)
{
    for (;;) {
        if (skyline->before->height == segment.height) {
            segment.first = (skyline->before--)->first;
        } else if (skyline->after->height == segment.height) {
            segment.end = (skyline->after--)->end;
        } else if (skyline->before->height < segment.height) {
            *++skyline->after = segment;
            segment = *skyline->before--;
        } else if (skyline->after->height < segment.height) {
            *++skyline->before = segment;
            segment = *skyline->after--;
        } else {
            return segment;
        }
    }
}

static struct skyline_piece place_in(struct skyline *skyline, struct skyline_piece valley,
                                     const struct plan_item *item)
{
    if (valley.first < item->first)
        *++skyline->before = (struct skyline_piece){valley.first, item->first, valley.height};
    if (item->end < valley.end)
        *++skyline->after = (struct skyline_piece){item->end, valley.end, valley.height};
    return (struct skyline_piece){item->first, item->end, valley.height + item->size};
}

static void place_all(struct plan_problem *problem, const struct plan_key *order,
                      struct unplaced *tree, struct skyline skyline)
{
    skyline.before->height = skyline.after->height = WALL;
    struct skyline_piece segment = {0, 0, problem->base[0]};
    for (; segment.end < problem->sections; segment.end++) {
        if (problem->base[segment.end] != segment.height) {
            *++skyline.before = segment;
            segment = (struct skyline_piece){segment.end, segment.end, problem->base[segment.end]};
        }
    }
    while (tree->nodes[1].best_rank != NO_RANK && !plan_abandoned(problem)) {
        segment = find_valley(&skyline, segment);
        uint32_t rank = take_best(problem, tree, segment);
        if (rank == NO_RANK) {
            segment.height = min_u64(skyline.before->height, skyline.after->height);
            continue;
        }
        problem->offsets[order[rank].item] = segment.height;
        segment = place_in(&skyline, segment, &problem->items[order[rank].item]);
        problem->work_left -= WORK_PER_ITEM;
    }
}

bool plan_skyline(struct plan_problem *problem, const struct plan_key *order)
{
    struct unplaced tree = {.leaves = 1};
    while (tree.leaves < problem->count)
        tree.leaves *= 2;
    tree.nodes = plan_array(problem, 2 * (size_t)tree.leaves, sizeof *tree.nodes);
    struct skyline skyline = {
        plan_array(problem, problem->sections + 1, sizeof(struct skyline_piece)),
        plan_array(problem, problem->sections + 1, sizeof(struct skyline_piece))};
    if (!plan_abandoned(problem))
        fill_tree(problem, order, &tree);
    if (!plan_abandoned(problem))
        place_all(problem, order, &tree, skyline);
    free(skyline.after);
    free(skyline.before);
    free(tree.nodes);
    return !plan_abandoned(problem);
}
