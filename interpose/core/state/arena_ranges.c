#include "interpose/core/state/arena_ranges.h"

struct arena_range arena_ranges[MAX_ARENAS];
atomic_uint arena_range_count;

bool arena_ranges_add(const struct context *owner, uint64_t addr, uint64_t bytes)
{
    unsigned slot = 0;
    while (slot < MAX_ARENAS && arena_ranges[slot].bytes)
        slot++;
    if (slot == MAX_ARENAS)
        return false;
    arena_ranges[slot].owner = owner->handle;
    arena_ranges[slot].device = owner->device;
    arena_ranges[slot].addr = addr;
    arena_ranges[slot].bytes = bytes;
    arena_range_count = max_u64(arena_range_count, slot + 1);
    return true;
}

void arena_ranges_remove(uint64_t addr)
{
    for (unsigned i = 0; i < arena_range_count; i++)
        if (arena_ranges[i].addr == addr)
            arena_ranges[i].bytes = 0;
}

void arena_ranges_atfork_child(void)
{
    for (; arena_range_count > 0; arena_range_count--)
        arena_ranges[arena_range_count - 1].bytes = 0;
}
