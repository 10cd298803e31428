#include "pool/live_plan/holes.h"

#include <stdlib.h>

#include "base/array.h"
#include "pool/arena/arena.h"

void holes_add(struct holes *holes, struct plan_block hole)
{
    if (hole.size > ARENA_SMALL_BYTES && hole.lower < hole.upper && holes->count < MAX_HOLES)
        holes->items[holes->count++] = hole;
}

static struct plan_block *smallest_around(const struct holes *holes, const struct plan_block *block)
{
    struct plan_block *best = NULL;
    for (struct plan_block *hole = holes->items; hole < holes->items + holes->count; hole++)
        if (hole->size >= block->size && hole->lower <= block->lower &&
            block->upper <= hole->upper && (!best || hole->size < best->size))
            best = hole;
    return best;
}

/* What is left of the hole lies above the block, before it and after it. */
static void put(struct holes *holes, struct plan_block *place, struct plan_block *block)
{
    struct plan_block hole = *place;
    *place = holes->items[--holes->count];
    block->offset = hole.offset;
    holes_add(holes, (struct plan_block){hole.lower, hole.upper, hole.size - block->size,
                                         hole.offset + block->size});
    holes_add(holes, (struct plan_block){hole.lower, block->lower, block->size, hole.offset});
    holes_add(holes, (struct plan_block){block->upper, hole.upper, block->size, hole.offset});
}

struct ranked_block {
    struct plan_block *block;
    uint64_t rank;
};

static int highest_rank_first(const void *a, const void *b)
{
    const struct ranked_block *left = a, *right = b;
    if (left->rank != right->rank)
        return LARGER_FIRST(left->rank, right->rank);
    return SMALLER_FIRST(left->block, right->block);
}

void holes_fill(struct holes *holes, struct plan_block *blocks, size_t count, uint64_t peak_time)
{
    struct ranked_block *order = malloc(count * sizeof *order);
    if (!order)
        return;
    for (size_t i = 0; i < count; i++) {
        bool at_peak =
            blocks[i].size && blocks[i].lower <= peak_time && peak_time < blocks[i].upper;
        order[i] =
            (struct ranked_block){&blocks[i], blocks[i].size + (at_peak ? PLAN_MAX_BYTES : 0)};
    }
    qsort(order, count, sizeof *order, highest_rank_first);
    for (size_t i = 0; i < min_u64(count, MAX_BLOCKS_TRIED) && order[i].rank > 0; i++) {
        struct plan_block *hole = smallest_around(holes, order[i].block);
        if (hole)
            put(holes, hole, order[i].block);
    }
    free(order);
}
