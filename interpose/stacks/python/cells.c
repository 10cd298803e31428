#include "interpose/stacks/python/cells.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/hash.h"

/* IPython in a terminal has the number in the name, as in <ipython-input-12-9c2f0d5e1a7b>. */
#define NUMBERED_CELL "<ipython-input-"

/* An open-addressed table, in which one word has the top of a file's hash and the cell's number. So
 * it needs no lock, and a forked child can keep it. A cell that finds no room replaces another. */
enum { SLOTS = 1 << 15, PROBES = 8, NUMBER_BITS = 24 };
static _Atomic uint64_t slots[SLOTS];

static _Atomic uint64_t *slot_of(uint64_t hash)
{
    for (int probe = 0; probe < PROBES; probe++) {
        uint64_t word = slots[(hash + probe) % SLOTS];
        if (!word || (word ^ hash) >> NUMBER_BITS == 0)
            return &slots[(hash + probe) % SLOTS];
    }
    return &slots[hash % SLOTS];
}

void cells_add(const char *file, uint32_t number)
{
    uint64_t hash = hash_text(HASH_SEED, file);
    if (number >> NUMBER_BITS == 0)
        *slot_of(hash) = hash >> NUMBER_BITS << NUMBER_BITS | number;
}

void cells_rename(char file[CATALOG_MAX_TEXT])
{
    uint64_t hash = hash_text(HASH_SEED, file), word = *slot_of(hash);
    unsigned long number = word % (1 << NUMBER_BITS);
    if (strncmp(file, NUMBERED_CELL, strlen(NUMBERED_CELL)) == 0)
        number = strtoul(file + strlen(NUMBERED_CELL), NULL, 10);
    else if ((word ^ hash) >> NUMBER_BITS)
        return;
    snprintf(file, CATALOG_MAX_TEXT, "In [%lu]", number);
}
