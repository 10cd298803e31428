/* The diagnosis of the last failure in a trace. Each diagnosis walks all live blocks, and which
 * failure is the last is known only at the end. So if a program survives very many, they are
 * skipped, and the trace is read again for the last. One thread at a time. */
#pragma once

#include "tools/runs/reading.h"
#include "trace/oom/watch.h"

/* Starts zeroed; all private. */
struct last_failure {
    struct oom_watch watch;
    uint64_t failures;
    uint64_t last_to_reach; /* the last that reached the program, counted from 1 */
    uint64_t walked;        /* blocks and sites */
    bool needs_second_pass;
    uint64_t end_ns; /* of the first pass; the file may have grown since */
};

/* Call for every item. */
void last_failure_observe(struct last_failure *last, const struct trace *trace, enum item_kind kind,
                          const struct item *item);

/* After the last item. The caller clears the report. */
struct oom_report last_failure_conclude(struct last_failure *last, struct reading *reading);
