/* Encodes a run_report as the JSON that the page reads; tools/report/page/data.js is the other
 * side. Each function returns a new reference. Call from one thread at a time.
 *
 * Long lists are columns, in which each number is the difference from the one before. A source
 * line is an index into the list `names`. */
#pragma once

#include "tools/report/run_report.h"
#include "tools/views/json.h"

struct encoding {
    size_t limit;       /* of samples in a timeline; the other lists are cut in proportion */
    size_t curve_limit; /* of points in the rough curve of a process */
    json_t *names;
    struct addr_map name_ids; /* by line */
};

enum { FEWEST_SAMPLES = 64 };

/* The most lines, stacks or marks of one kind. */
static inline size_t row_limit(const struct encoding *encoding)
{
    return encoding->limit / (TIMELINE_SAMPLES / DETAIL_ROWS);
}

/* Downsamples the report's timelines and maps as it goes. `limit` is at least FEWEST_SAMPLES. */
json_t *run_report_json(struct run_report *report, size_t limit);

json_t *memory_json(struct encoding *encoding, struct memory_detail *memory,
                    const struct account_stats *account);
