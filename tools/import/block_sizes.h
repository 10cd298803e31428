/* The size of the block that PyTorch gave a request, which memory_allocated() counts and a
 * snapshot's history leaves out. It is the request rounded, with the rest of the free range if that
 * was too small to split off. One thread at a time. */
#pragma once

#include "tools/import/snapshot.h"
#include "tools/torch_sizes.h"

/* Where a free range of a large segment can end. Large blocks are over 1 MiB, so each map has at
 * most one address in each MiB, and is keyed by that. Start with NO_BOUNDARIES. */
struct boundaries {
    struct addr_map block_starts, segment_ends;
};

#define NO_BOUNDARIES ((struct boundaries){ADDR_MAP_OF(uint64_t), ADDR_MAP_OF(uint64_t)})

void boundary_add(struct addr_map *map, uint64_t addr);
void boundary_remove(struct addr_map *map, uint64_t addr);

uint64_t rounded_request(const struct allocator_settings *settings, uint64_t requested_bytes);

/* For a block at `addr` of a segment that isn't expandable. */
uint64_t unsplit_rest(const struct boundaries *boundaries, uint64_t addr, uint64_t rounded_bytes);
