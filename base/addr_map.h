/* A hash table from a 64-bit key, usually an address, to a fixed-size value stored in place.
 * Not thread-safe. A pointer to a value is good until the next put or remove. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define ADDR_MAP_NO_KEY UINT64_MAX /* marks an empty slot: never found, and refused by put */

struct addr_map {
    uint64_t *slots; /* each is the key, then the value */
    size_t slot_words;
    size_t capacity;
    size_t count;
};

/* An empty map of `type`: `struct addr_map live = ADDR_MAP_OF(struct entry);` */
#define ADDR_MAP_OF(type) ((struct addr_map){.slot_words = 1 + (sizeof(type) + 7) / 8})

void *addr_map_get(const struct addr_map *map, uint64_t key);

/* The key's value, zeroed if the key is new. NULL if the host is out of memory. */
void *addr_map_put(struct addr_map *map, uint64_t key);

/* Makes room, so that the next `count` puts can't fail. False if the host is out of memory. */
bool addr_map_reserve(struct addr_map *map, size_t count);

/* Removes the entry whose value `get` or `put` returned. */
void addr_map_remove(struct addr_map *map, void *value);

/* Walks the values in no order; start with *cursor = 0. NULL at the end. The only change allowed
 * during the walk is to remove the value just returned and step the cursor back by one; values
 * that stay may then be seen twice. */
void *addr_map_next(const struct addr_map *map, size_t *cursor);

static inline uint64_t addr_map_key(const void *value)
{
    return ((const uint64_t *)value)[-1];
}

size_t addr_map_bytes(const struct addr_map *map); /* of its storage */

/* False, with `copy` empty, if the host is out of memory. */
bool addr_map_copy(struct addr_map *copy, const struct addr_map *map);

/* Frees the storage and leaves an empty map. */
void addr_map_clear(struct addr_map *map);
