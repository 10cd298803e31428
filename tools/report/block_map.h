/* Downsamples an account's blocks by address over time. It keeps those that were live at evenly
 * spaced instants, or at the peak, failure or end, so the layout at each of these stays exact. If
 * that is still too many, the smallest are dropped. One thread at a time. */
#pragma once

#include "tools/runs/lines.h"

enum { BLOCK_MAP_BLOCKS = 1 << 16 };

enum block_role { ROLE_HELD, ROLE_SEGMENT, ROLE_IN_USE };
enum map_mark { MARK_PEAK, MARK_FAILURE, MARK_END, MAP_MARKS };

struct placed_block {
    uint64_t addr, size;
    uint64_t from_ns, to_ns;
    const struct line *line; /* for the owner to fill in, for the blocks that are kept */
    uint32_t stack;
    uint8_t role; /* enum block_role */
    bool is_marked;
};

/* Starts zeroed; the owner frees `blocks.items`. */
struct block_map {
    ARRAY_OF(struct placed_block) blocks;
    uint64_t marks_ns[MAP_MARKS]; /* the owner moves these, and only forwards */
    unsigned shift;               /* the instants are 2^this nanoseconds apart; 0 keeps all */
    uint64_t left_out_bytes;      /* the largest block that was dropped as too small */
    uint64_t first_end_ns, last_end_ns;
};

void block_map_add(struct block_map *map, const struct placed_block *block);
void block_map_thin(struct block_map *map, size_t limit);
