/* Everything that the report says of a run: the stats and a rough curve of every process, and the
 * detail of a few. It points into the run. */
#pragma once

#include "tools/analysis/ranks.h"
#include "tools/report/detail.h"

enum { DETAILED_PROCESSES = 8 }; /* a node's ranks */

struct surveyed {
    struct footprint curve;            /* in use in its main account, on the run's clock */
    struct detail *detail;             /* NULL unless it is shown in full */
    const struct process_stats *stats; /* from the same reading as the detail */
};

struct survey {
    struct run_stats stats;
    struct ranks ranks;
    struct surveyed *processes; /* in the run's order */

    struct run_stats reread; /* private: a trace may have grown between two readings */
};

/* False after one line on stderr; clear the survey either way. */
bool survey_run(struct survey *survey, const struct run *run);
void survey_clear(struct survey *survey);
