/* The static memory planner: gives blocks of known lifetimes offsets in one range, so that blocks
 * that are live together never overlap and the range is as short as the effort allows.
 *
 * A plan depends only on the blocks and the settings, never on the clock or the machine. The
 * planner keeps no state between calls, so any thread may call. */
#pragma once

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

/* The planner takes up to about 500 bytes of host memory for each block. */
#define PLAN_MAX_BLOCKS 4000000
/* Of all sizes together. It leaves room to add any two offsets without overflow. */
#define PLAN_MAX_BYTES (UINT64_C(1) << 62)
/* About a second for up to 100,000 blocks, and more in proportion for more. */
#define PLAN_DEFAULT_EFFORT 100

/* Live for lower <= t < upper, in any unit. An empty block or lifetime gets offset 0. */
struct plan_block {
    uint64_t lower;
    uint64_t upper;
    uint64_t size;
    uint64_t offset; /* the result */
};

struct plan_settings {
    uint64_t alignment; /* a power of two; sizes round up to it, and offsets are multiples of it */
    /* Work to spend on improving the first plan. Planning ends sooner at the lower bound. */
    uint32_t effort;
    const atomic_bool *cancel; /* or NULL; another thread sets it to end the call early */
    /* The first so many blocks are fixed: each occupies the offsets from 0 to its size, and they
     * may overlap each other. The rest are placed above them. */
    size_t fixed_count;
};

struct plan_totals {
    uint64_t total_bytes;
    uint64_t lower_bound_bytes; /* the peak of live bytes, after rounding: no plan is smaller */
};

enum plan_status {
    PLAN_OK,
    PLAN_CANCELLED,
    PLAN_NO_MEMORY,
    PLAN_TOO_LARGE, /* past PLAN_MAX_BLOCKS or PLAN_MAX_BYTES */
    PLAN_INVALID,   /* a block ends before it starts, or the alignment is no power of two */
};

/* Writes the offsets and `totals` on PLAN_OK, and nothing otherwise. */
enum plan_status plan_place(struct plan_block *blocks, size_t count,
                            const struct plan_settings *settings, struct plan_totals *totals);
