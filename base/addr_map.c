/* Open addressing with linear probing. Removal shifts entries back, so there are no tombstones and
 * a week of churn leaves the table as fast as it was. */
#include "base/addr_map.h"

#include <stdlib.h>
#include <string.h>

enum { FIRST_CAPACITY = 16 };

static uint64_t *slot_at(const struct addr_map *map, size_t index)
{
    return map->slots + index * map->slot_words;
}

/* Addresses share their low bits, so the multiplication's high half is folded in. Taking low bits
 * keeps a copy from one map to another, in walk order, from piling up in one cluster. */
static size_t home_of(const struct addr_map *map, uint64_t key)
{
    unsigned __int128 product = (unsigned __int128)key * UINT64_C(0x9e3779b97f4a7c15);
    uint64_t folded = (uint64_t)(product >> 64) ^ ((uint64_t)product >> 32);
    return folded & (map->capacity - 1);
}

/* The key's slot, or the empty one where it would go. */
static uint64_t *probe(const struct addr_map *map, uint64_t key)
{
    for (size_t i = home_of(map, key);; i = (i + 1) & (map->capacity - 1)) {
        uint64_t *slot = slot_at(map, i);
        if (*slot == key || *slot == ADDR_MAP_NO_KEY)
            return slot;
    }
}

static bool grow(struct addr_map *map)
{
    struct addr_map grown = *map;
    grown.capacity = map->capacity ? map->capacity * 2 : FIRST_CAPACITY;
    size_t slot_bytes = map->slot_words * sizeof(uint64_t);
    grown.slots = reallocarray(NULL, grown.capacity, slot_bytes);
    if (!grown.slots)
        return false;
    memset(grown.slots, 0xff, grown.capacity * slot_bytes);

    size_t cursor = 0;
    for (uint64_t *value; (value = addr_map_next(map, &cursor));)
        memcpy(probe(&grown, addr_map_key(value)), value - 1, slot_bytes);
    free(map->slots);
    *map = grown;
    return true;
}

void *addr_map_get(const struct addr_map *map, uint64_t key)
{
    if (map->count == 0)
        return NULL;
    uint64_t *slot = probe(map, key);
    return *slot == ADDR_MAP_NO_KEY ? NULL : slot + 1;
}

void *addr_map_put(struct addr_map *map, uint64_t key)
{
    bool crowded = map->count >= map->capacity / 4 * 3;
    if (key == ADDR_MAP_NO_KEY || (crowded && !grow(map)))
        return NULL;
    uint64_t *slot = probe(map, key);
    if (*slot != key) {
        *slot = key;
        memset(slot + 1, 0, (map->slot_words - 1) * sizeof(uint64_t));
        map->count++;
    }
    return slot + 1;
}

void addr_map_remove(struct addr_map *map, void *value)
{
    size_t mask = map->capacity - 1;
    size_t hole = (size_t)((uint64_t *)value - map->slots) / map->slot_words;
    for (size_t i = (hole + 1) & mask; *slot_at(map, i) != ADDR_MAP_NO_KEY; i = (i + 1) & mask) {
        size_t probes = (i - home_of(map, *slot_at(map, i))) & mask;
        if (probes >= ((i - hole) & mask)) {
            memcpy(slot_at(map, hole), slot_at(map, i), map->slot_words * sizeof(uint64_t));
            hole = i;
        }
    }
    *slot_at(map, hole) = ADDR_MAP_NO_KEY;
    map->count--;
}

void *addr_map_next(const struct addr_map *map, size_t *cursor)
{
    while (*cursor < map->capacity) {
        uint64_t *slot = slot_at(map, (*cursor)++);
        if (*slot != ADDR_MAP_NO_KEY)
            return slot + 1;
    }
    return NULL;
}

void addr_map_clear(struct addr_map *map)
{
    free(map->slots);
    *map = (struct addr_map){.slot_words = map->slot_words};
}
