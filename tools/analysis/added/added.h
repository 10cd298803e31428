/* What a process has added since a given time, and the peak meanwhile, by line: what a notebook's
 * cell or a server's last hour did. One thread at a time for each reading. */
#pragma once

#include "tools/analysis/history/by_line.h"

struct added_line {
    const struct line *line;
    int64_t bytes, peak_bytes; /* over what it had then: at the end, and at the peak */
};

struct account_added {
    struct place place;
    uint64_t before_bytes, end_bytes, peak_bytes; /* in use */
    uint64_t held_before_bytes, held_bytes;
    ARRAY_OF(struct added_line) lines; /* those that changed, the most first */
};

struct added {
    const struct process *process;
    bool is_exact; /* false if some of the time is in summary, which may hide a higher peak */
    ARRAY_OF(struct account_added) accounts; /* devices first */
};

/* Reads the trace to its end. The result outlives the reading. */
struct added added_since(struct reading *reading, uint64_t since_ns);
void added_clear(struct added *added);
