/* Open addressing with linear probing. Removal shifts entries back, so there are no tombstones and
 * a week of churn leaves the table as fast as it was. */
#include "base/addr_map.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/hash.h"
#include "base/macros.h"

/* A small map doubles at a load factor of 3/4. A large one is most of the host memory that a live
 * block costs, so it has a higher load factor, grows in small steps, and uses mmap so that its old
 * storage goes back to the system. */
enum {
    FIRST_CAPACITY = 16,
    LARGE_CAPACITY = 1 << 17,
    LARGE_FULL_PERCENT = 85,
    LARGE_GROWTH_DIVISOR = 10,
};

static uint64_t *slot_at(const struct addr_map *map, size_t index)
{
    return map->slots + index * map->slot_words;
}

/* Addresses share their low bits, so the product's high half is folded in. Small maps take the low
 * bits and large ones mix in the capacity; otherwise, copying one map to another in slot order
 * would put all keys in one probe cluster. */
static inline size_t home_slot(const struct addr_map *map, uint64_t key)
{
    unsigned __int128 product = (unsigned __int128)key * HASH_FACTOR;
    uint64_t folded = (uint64_t)(product >> 64) ^ ((uint64_t)product >> 32);
    if (LIKELY(map->capacity <= LARGE_CAPACITY))
        return folded & (map->capacity - 1);
    uint64_t mixed = (folded ^ map->capacity) * (map->capacity * HASH_FACTOR | 1);
    return ((unsigned __int128)mixed * map->capacity) >> 64;
}

static size_t index_after(const struct addr_map *map, size_t index)
{
    return UNLIKELY(index + 1 == map->capacity) ? 0 : index + 1;
}

static size_t distance(const struct addr_map *map, size_t from, size_t to)
{
    return to - from + (to < from ? map->capacity : 0);
}

/* The key's slot, or the empty one where it would go. */
static inline uint64_t *probe(const struct addr_map *map, uint64_t key)
{
    for (size_t i = home_slot(map, key);; i = index_after(map, i)) {
        uint64_t *slot = slot_at(map, i);
        if (*slot == key || *slot == ADDR_MAP_NO_KEY)
            return slot;
    }
}

size_t addr_map_bytes(const struct addr_map *map)
{
    return map->capacity * map->slot_words * sizeof(uint64_t);
}

static uint64_t *storage_alloc(const struct addr_map *map)
{
    if (map->capacity < LARGE_CAPACITY)
        return malloc(addr_map_bytes(map));
    void *slots = mmap(NULL, addr_map_bytes(map), PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    return slots == MAP_FAILED ? NULL : slots;
}

static void storage_free(const struct addr_map *map)
{
    if (map->capacity < LARGE_CAPACITY)
        free(map->slots);
    else
        munmap(map->slots, addr_map_bytes(map));
}

static bool must_grow(const struct addr_map *map)
{
    if (LIKELY(map->capacity <= LARGE_CAPACITY))
        return map->count >= map->capacity / 4 * 3;
    return map->count >= map->capacity / 100 * LARGE_FULL_PERCENT;
}

static bool grow(struct addr_map *map)
{
    struct addr_map grown = *map;
    size_t step = map->capacity / (map->capacity < LARGE_CAPACITY ? 1 : LARGE_GROWTH_DIVISOR);
    grown.capacity += step ? step : FIRST_CAPACITY;
    grown.slots = storage_alloc(&grown);
    if (!grown.slots)
        return false;
    memset(grown.slots, 0xff, addr_map_bytes(&grown));

    size_t cursor = 0;
    for (uint64_t *value; (value = addr_map_next(map, &cursor));)
        memcpy(probe(&grown, addr_map_key(value)), value - 1, map->slot_words * sizeof(uint64_t));
    storage_free(map);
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

bool addr_map_reserve(struct addr_map *map, size_t count)
{
    for (;;) {
        struct addr_map fuller = *map;
        fuller.count += count;
        if (!must_grow(&fuller))
            return true;
        if (!grow(map))
            return false;
    }
}

static NOINLINE void *grow_and_put(struct addr_map *map, uint64_t key)
{
    return grow(map) ? addr_map_put(map, key) : NULL;
}

void *addr_map_put(struct addr_map *map, uint64_t key)
{
    if (key == ADDR_MAP_NO_KEY)
        return NULL;
    if (UNLIKELY(must_grow(map)))
        return grow_and_put(map, key);
    uint64_t *slot = probe(map, key);
    if (*slot == key)
        return slot + 1;
    *slot = key;
    map->count++;
    return memset(slot + 1, 0, (map->slot_words - 1) * sizeof(uint64_t));
}

void addr_map_remove(struct addr_map *map, void *value)
{
    size_t hole = (size_t)((uint64_t *)value - map->slots) / map->slot_words;
    for (size_t i = index_after(map, hole); *slot_at(map, i) != ADDR_MAP_NO_KEY;
         i = index_after(map, i)) {
        size_t probes = distance(map, home_slot(map, *slot_at(map, i)), i);
        if (probes >= distance(map, hole, i)) {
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

bool addr_map_copy(struct addr_map *copy, const struct addr_map *map)
{
    *copy = (struct addr_map){.slot_words = map->slot_words};
    uint64_t *slots = map->count ? storage_alloc(map) : NULL;
    if (!slots)
        return map->count == 0;
    *copy = *map;
    copy->slots = memcpy(slots, map->slots, addr_map_bytes(map));
    return true;
}

void addr_map_clear(struct addr_map *map)
{
    storage_free(map);
    *map = (struct addr_map){.slot_words = map->slot_words};
}
