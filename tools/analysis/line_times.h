/* The time that each line loses in allocating, freeing and waiting. */
#pragma once

#include "tools/runs/lines.h"

struct line_time {
    const struct line *line;
    uint64_t dur_ns; /* waits included */
    uint64_t wait_ns;
    uint64_t calls;
};

typedef ARRAY_OF(struct line_time) line_times;

/* Of the trace so far, for all kinds of memory, ranked. The caller frees the items. */
line_times times_by_line(struct reading *reading);

/* Adds up the entries of each line, then sorts by time, most first. */
void line_times_rank(line_times *times);
