/* A large, sparse set of numbers that finds the nearest member at or below a number. Only the pages
 * in use take memory. Not thread-safe. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define BITSET_NONE UINT64_MAX

struct bitset {
    uint64_t *words;
    uint64_t *summary; /* a bit for each word that isn't 0 */
    size_t bytes;
};

/* For numbers below `count`. False if the host is out of memory. */
bool bitset_create(struct bitset *set, uint64_t count);

/* Does nothing to a zeroed set. */
void bitset_destroy(struct bitset *set);

static inline void bitset_add(struct bitset *set, uint64_t number)
{
    uint64_t word = number / 64;
    if (!set->words[word])
        set->summary[word / 64] |= UINT64_C(1) << word % 64;
    set->words[word] |= UINT64_C(1) << number % 64;
}

void bitset_remove(struct bitset *set, uint64_t number);

/* The largest member up to `number`, or BITSET_NONE. Reads a word for each 4,096 numbers passed. */
uint64_t bitset_floor(const struct bitset *set, uint64_t number);
