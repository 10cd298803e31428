#include "tools/report/block_map.h"

#include "base/units.h"

enum { FEWEST_INSTANTS = 64 }; /* below this the picture no longer shows change over time */

static bool is_marked(const struct block_map *map, const struct placed_block *block)
{
    for (enum map_mark mark = 0; mark < MAP_MARKS; mark++)
        if (block->from_ns <= map->marks_ns[mark] && map->marks_ns[mark] <= block->to_ns)
            return true;
    return false;
}

static bool is_kept(const struct block_map *map, const struct placed_block *block)
{
    uint64_t next_instant_ns = round_up(block->from_ns, UINT64_C(1) << map->shift);
    return map->shift == 0 || next_instant_ns < block->to_ns || is_marked(map, block);
}

static void filter(struct block_map *map)
{
    size_t kept = 0;
    FOR_EACH (block, &map->blocks)
        if (is_kept(map, block))
            map->blocks.items[kept++] = *block;
    map->blocks.count = kept;
}

static int marked_then_largest(const void *a, const void *b)
{
    const struct placed_block *x = a, *y = b;
    if (x->is_marked != y->is_marked)
        return LARGER_FIRST(x->is_marked, y->is_marked);
    return x->size != y->size ? LARGER_FIRST(x->size, y->size) : SMALLER_FIRST(x->addr, y->addr);
}

static void drop_smallest(struct block_map *map, size_t limit)
{
    FOR_EACH (block, &map->blocks)
        block->is_marked = is_marked(map, block);
    ARRAY_SORT(&map->blocks, marked_then_largest);
    while (map->blocks.count > limit)
        map->left_out_bytes =
            max_u64(map->left_out_bytes, map->blocks.items[--map->blocks.count].size);
}

void block_map_thin(struct block_map *map, size_t limit)
{
    filter(map); /* the marks have moved */
    while (map->blocks.count > limit &&
           (map->last_end_ns - map->first_end_ns) >> map->shift >= 2 * FEWEST_INSTANTS) {
        map->shift++;
        filter(map);
    }
    if (map->blocks.count > limit)
        drop_smallest(map, limit);
}

void block_map_add(struct block_map *map, const struct placed_block *block)
{
    if (map->last_end_ns == 0)
        map->first_end_ns = block->to_ns;
    map->last_end_ns = max_u64(map->last_end_ns, block->to_ns);
    if (!is_kept(map, block))
        return;
    if (map->blocks.count >= 2 * BLOCK_MAP_BLOCKS)
        block_map_thin(map, BLOCK_MAP_BLOCKS);
    *ARRAY_PUSH(&map->blocks) = *block;
}
