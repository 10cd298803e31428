#include "tools/import/block_sizes.h"

#include "base/units.h"

enum { MIB_BITS = 20 };

void boundary_add(struct addr_map *map, uint64_t addr)
{
    *(uint64_t *)must(addr_map_put(map, addr / MIB)) = addr;
}

void boundary_remove(struct addr_map *map, uint64_t addr)
{
    uint64_t *found = addr_map_get(map, addr / MIB);
    if (found && *found == addr)
        addr_map_remove(map, found);
}

uint64_t rounded_request(const struct allocator_settings *settings, uint64_t requested_bytes)
{
    uint64_t bytes = max_u64(requested_bytes, TORCH_BLOCK_UNIT);
    unsigned power = 63 - __builtin_clzll(bytes);
    uint64_t divisions =
        settings->divisions[min_u64(minus_or_zero(power, MIB_BITS), ROUNDING_INTERVALS - 1)];
    if (divisions < 2 || divisions > (bytes - 1) / TORCH_BLOCK_UNIT)
        return round_up(bytes, TORCH_BLOCK_UNIT);
    return round_up(bytes, UINT64_C(1) << (power - (63 - __builtin_clzll(divisions))));
}

uint64_t unsplit_rest(const struct boundaries *boundaries, uint64_t addr, uint64_t rounded_bytes)
{
    uint64_t end = addr + rounded_bytes, rest = UINT64_MAX;
    for (int i = 0; i < 4 && rounded_bytes > TORCH_LARGEST_SMALL; i++) {
        const uint64_t *boundary = addr_map_get(
            i % 2 ? &boundaries->block_starts : &boundaries->segment_ends, end / MIB + i / 2);
        if (boundary && *boundary >= end)
            rest = min_u64(rest, *boundary - end);
    }
    return rest <= TORCH_LARGEST_SMALL ? rest : 0;
}
