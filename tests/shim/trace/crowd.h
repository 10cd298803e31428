/* What crowd.c does and crowd_check.c expects. */
#pragma once

#include <stdint.h>

enum { CROWD_THREADS = 32, CROWD_SIZES = 4093 };

/* The size of a thread's nth block gives its place in that thread's order. */
static inline uint64_t crowd_size(uint64_t n)
{
    return 1 + n % CROWD_SIZES;
}
