/* Gathers what the HTML report shows of a run: the stats and a coarse curve of every process, and
 * the detail of a few. It points into the run, and owns the rest. One thread at a time. */
#pragma once

#include "tools/analysis/ranks.h"
#include "tools/report/detail.h"

enum { DETAILED_PROCESSES = 8 }; /* a node's ranks */

struct process_report {
    struct footprint curve;            /* in use in its main account, on the run's clock */
    struct detail *detail;             /* NULL unless it is shown in full */
    const struct process_stats *stats; /* from the same reading as the detail */
};

struct run_report {
    struct run_stats stats;
    struct ranks ranks;
    struct process_report *processes; /* in the run's order */

    struct run_stats reread; /* private: a trace may have grown between two readings */
};

/* False after one line on stderr; clear the report either way. */
bool run_report_read(struct run_report *report, const struct run *run);
void run_report_clear(struct run_report *report);
