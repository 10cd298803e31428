/* The diagnosis of the last failure in a trace. One takes a walk over all live blocks, and which is
 * the last is known only at the end. So where a program gets over very many, they are passed over,
 * and the trace is read once more for the last. One thread at a time. */
#pragma once

#include "tools/runs/reading.h"
#include "trace/oom/report.h"

/* Starts zeroed; all private. */
struct last_failure {
    struct oom_report report;
    uint64_t failures;
    uint64_t last_to_reach; /* the program; counted from 1 */
    uint64_t walked;        /* blocks and sites */
    bool passing_over;
    uint64_t end_ns; /* of the first pass; the file may have grown since */
};

/* Call for every ITEM_EVENT. */
void last_failure_observe(struct last_failure *last, const struct trace *trace,
                          const struct event *event);

/* After the last item. The caller clears the report. */
struct oom_report last_failure_conclude(struct last_failure *last, struct reading *reading);
