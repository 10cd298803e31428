/* Tells a key-value cache from a leak. During one generation, a block for each layer's keys and one
 * for its values are replaced by larger ones at every token, and the tokens pass for steps. */
#pragma once

#include "tools/analysis/leaks/rises.h"

struct cache {
    struct place place;
    const struct line *line; /* that has most of it */
    struct growth growth;
    struct amount live; /* at the last tick */
};

typedef ARRAY_OF(struct cache) cache_list;

/* Appends the caches that grow over the ticks of `samples`, and takes their sites out of `by_line`.
 * Returns whether there were any: the samples are then out of date. */
bool caches_take_out(cache_list *caches, struct by_line *by_line, struct history *history,
                     const struct trace *trace, const struct samples *samples);
