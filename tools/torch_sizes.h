/* The sizes in which PyTorch's caching allocator works by default. No state. */
#pragma once

#include "base/units.h"

enum {
    TORCH_BLOCK_UNIT = 512,
    TORCH_LARGEST_SMALL = MIB, /* these share segments of one unit, apart from the large */
    TORCH_SEGMENT_UNIT = 2 * MIB,
    TORCH_SMALLEST_UNSHARED = 10 * MIB, /* large ones below it get a shared segment */
    TORCH_SHARED_SEGMENT = 20 * MIB,
};

/* What it asks of the driver for a block that its cache has no room for. */
static inline uint64_t torch_segment_bytes(uint64_t block_bytes)
{
    return block_bytes > TORCH_LARGEST_SMALL && block_bytes < TORCH_SMALLEST_UNSHARED
               ? TORCH_SHARED_SEGMENT
               : round_up(block_bytes, TORCH_SEGMENT_UNIT);
}
