/* Exact repetition in a sequence of symbols, such as request sizes or kernels: the period with
 * which its end repeats, and the position in that period at which a program is after it has
 * deviated. repeat.h, in contrast, finds steps that vary. One thread at a time for each object. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct period_item {
    uint64_t symbol;
    uint64_t live_bytes;
};

/* Reads the caller's history; age 0 is the latest item. */
typedef struct period_item period_item_fn(const void *history, size_t age);

struct period {
    uint32_t length;  /* 0 if there is none, or the host is out of memory */
    uint32_t covered; /* how many of the latest items repeat with it */
};

/* Finds the longest run of latest items that repeats `min_repeats` times or more, and returns its
 * shortest period. Takes linear time. */
struct period period_find(const void *history, period_item_fn *item_ago, uint32_t count,
                          unsigned min_repeats);

#define NO_POSITION UINT32_MAX

/* A period's positions by the symbols that lead up to them. All zero when empty. */
struct period_index {
    struct period_entry *entries;
    uint32_t count;
    unsigned match_length;
};

/* Indexes the latest `length` items, oldest first, by the `match_length` symbols that end at each:
 * a longer match resynchronises later, but less often wrongly. False if out of host memory. */
bool period_index_init(struct period_index *index, const void *history, period_item_fn *item_ago,
                       uint32_t length, unsigned match_length);
void period_index_clear(struct period_index *index);

/* The position of the history's latest item, or NO_POSITION. A model's layers have the same
 * symbols, so of the matches it takes the one with the nearest live bytes, if that is within
 * `tolerance_bytes`. Reads `match_length` items, and takes logarithmic time. */
uint32_t period_index_find(const struct period_index *index, const void *history,
                           period_item_fn *item_ago, uint64_t tolerance_bytes);
