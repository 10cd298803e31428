/* What a stack's account had in use while the stack allocated. Keeps no state of its own. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { QUARTERS = 4 };

/* Starts zeroed. The quarters are of the stack's allocations. */
struct backdrop {
    uint64_t seen;
    uint64_t least_bytes[QUARTERS];
    uint64_t most_late_bytes; /* in the last quarter */
};

/* At each of the stack's `allocs` allocations, with the account's bytes in use. */
void backdrop_follow(struct backdrop *backdrop, uint64_t allocs, uint64_t account_bytes);

/* Whether the account fell steadily while the stack gained `gained_bytes`, so that its blocks took
 * the place of larger ones. False if summaries left out any of the allocations. */
bool backdrop_falls(const struct backdrop *backdrop, uint64_t allocs, uint64_t gained_bytes);
