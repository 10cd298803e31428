/* First-fit placement. A segment tree over the sections keeps the taken addresses as merged
 * extents, so an item is checked against a few short lists, not against each of its neighbours. */
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/units.h"
#include "pool/planner/problem.h"

enum {
    MAX_RELATED = 4 * 32, /* a run of leaves touches at most four nodes on each level */
    FIRST_CAPACITY = 2,
    WORK_PER_LIST = 25,
    WORK_PER_STEP = 3,
    EXTENTS_MOVED_PER_WORK = 2,
};

struct extent {
    uint64_t start;
    uint64_t end;
};

/* Sorted, and no two touch. */
struct extents {
    struct extent *at;
    uint32_t count;
    uint32_t capacity;
};

/* Node n has children 2n and 2n + 1. An item's sections split into a few whole nodes. */
struct extent_node {
    struct extents whole; /* of the items that split into this node */
    struct extents any;   /* of those, and of the items that split into a node below it */
};

/* The nodes that an item splits into, and their ancestors. */
struct related {
    struct relative {
        struct extent_node *node;
        bool whole;
    } at[MAX_RELATED];
    uint32_t count;
};

static void find_related(struct extent_node *nodes, uint32_t leaves, const struct plan_item *item,
                         struct related *related)
{
    uint32_t first = leaves + item->first, end = leaves + item->end;
    related->count = 0;
    for (uint32_t low = first, high = end; low < high; low /= 2, high /= 2) {
        if (low % 2)
            related->at[related->count++] = (struct relative){&nodes[low++], true};
        if (high % 2)
            related->at[related->count++] = (struct relative){&nodes[--high], true};
    }
    for (uint32_t level = 1; leaves >> level; level++) {
        bool cuts_left = first >> level << level != first,
             cuts_right = end >> level << level != end;
        if (cuts_left)
            related->at[related->count++] = (struct relative){&nodes[first >> level], false};
        if (cuts_right && !(cuts_left && first >> level == end >> level))
            related->at[related->count++] = (struct relative){&nodes[end >> level], false};
    }
}

/* Raises the offset past each extent that overlaps, in any of the lists, until none does. */
static uint64_t lowest_gap(struct plan_problem *problem, const struct related *related,
                           uint64_t size)
{
    struct {
        const struct extent *next, *end;
    } lists[MAX_RELATED];
    uint32_t count = 0;
    for (uint32_t i = 0; i < related->count; i++) {
        const struct extent_node *node = related->at[i].node;
        const struct extents *taken = related->at[i].whole ? &node->any : &node->whole;
        if (taken->count > 0) {
            lists[count].next = taken->at;
            lists[count++].end = taken->at + taken->count;
        }
    }

    uint64_t offset = 0, before;
    int64_t steps = 0;
    do {
        before = offset;
        for (uint32_t i = 0; i < count; i++, steps++)
            for (; lists[i].next < lists[i].end && lists[i].next->start < offset + size; steps++)
                offset = max_u64(offset, lists[i].next++->end);
    } while (offset != before);
    problem->work_left -= steps * WORK_PER_STEP;
    return offset;
}

static void add_extent(struct plan_problem *problem, struct extents *list, struct extent extent)
{
    uint32_t first = PARTITION_POINT(i, list->count, list->at[i].end < extent.start), end = first;
    for (; end < list->count && list->at[end].start <= extent.end; end++) {
        extent.start = min_u64(extent.start, list->at[end].start);
        extent.end = max_u64(extent.end, list->at[end].end);
    }
    if (end == first && !GROW_TO_HOLD(list->at, list->capacity, list->count, FIRST_CAPACITY)) {
        problem->out_of_memory = true;
        return;
    }
    if (end != first + 1) {
        uint32_t moved = list->count - end;
        memmove(list->at + first + 1, list->at + end, moved * sizeof extent);
        list->count = first + 1 + moved;
        problem->work_left -= moved / EXTENTS_MOVED_PER_WORK;
    }
    list->at[first] = extent;
    problem->work_left -= WORK_PER_LIST;
}

/* Returns the item's offset. */
static uint64_t place(struct plan_problem *problem, struct extent_node *nodes, uint32_t leaves,
                      const struct plan_item *item)
{
    struct related related;
    find_related(nodes, leaves, item, &related);
    uint64_t offset = lowest_gap(problem, &related, item->size);

    struct extent extent = {offset, offset + item->size};
    for (uint32_t i = 0; i < related.count; i++) {
        add_extent(problem, &related.at[i].node->any, extent);
        if (related.at[i].whole)
            add_extent(problem, &related.at[i].node->whole, extent);
    }
    return offset;
}

bool plan_first_fit(struct plan_problem *problem, const struct plan_key *order)
{
    uint32_t leaves = 1, placed = 0;
    while (leaves < problem->sections)
        leaves *= 2;
    struct extent_node *nodes = plan_array(problem, 2 * (size_t)leaves, sizeof *nodes);
    if (!nodes)
        return false;
    for (uint32_t s = 0; s < problem->sections; s++)
        if (problem->base[s] > 0)
            place(problem, nodes, leaves, &(struct plan_item){s, s + 1, problem->base[s]});
    while (placed < problem->count && plan_may_go_on(problem)) {
        uint32_t index = order[placed++].item;
        problem->offsets[index] = place(problem, nodes, leaves, &problem->items[index]);
    }
    for (uint32_t n = 0; n < 2 * leaves; n++) {
        free(nodes[n].whole.at);
        free(nodes[n].any.at);
    }
    free(nodes);
    return placed == problem->count && !problem->out_of_memory;
}
