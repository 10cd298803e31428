/* Which rows of some samples grow, and how fast: judged by line, and by the stacks of each line. */
#pragma once

#include "tools/analysis/leaks/samples.h"

struct growth {
    double per_step; /* bytes; 0 if steps aren't known, or it grows outside them */
    double per_second;
};

struct rise {
    bool grows;
    size_t first; /* the sample at which it starts to */
    struct growth growth;
    struct amount live;    /* of what grows, at the last tick */
    uint32_t largest_site; /* of those that grow, the index plus one; or 0 */
};

/* One for each row, for the caller to free. It replays the history, and clears the `grown_bytes` of
 * sites that gained blocks by chance. */
struct rise *rises_find(const struct by_line *by_line, struct history *history,
                        const struct trace *trace, struct samples *samples);

uint64_t whole_bytes(double rate); /* rounded, and never negative */
void rise_add(struct rise *sum, struct rise more);
void growth_add(struct growth *sum, struct growth more);
struct growth growth_by_tick(const struct samples *samples, double per_tick);

/* Bytes a tick, if the row is climbing steadily as the trace ends; else 0. */
double final_climb(const struct samples *samples, const struct row_samples *row);
