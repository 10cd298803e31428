/* Runs an analysis over each trace of a run, on all cores. Only as many traces are in memory as
 * there are cores, so an analysis copies what it wants to keep:
 *
 *     static void analyse(struct reading *reading, void *results)
 *     {
 *         struct result *result = (struct result *)results + reading->index;
 *         for (struct item item; reading_next(reading, &item) > ITEM_END;)
 *             ...
 *     }
 */
#pragma once

#include "base/addr_map.h"
#include "tools/runs/run.h"
#include "trace/read/reader.h"

struct reading {
    const struct process *process;
    size_t index;       /* of the process in the run */
    struct trace trace; /* up to the last item */

    /* If set, is called with each item before reading_next returns it. */
    void (*observe)(void *observer, const struct reading *reading, enum item_kind kind,
                    const struct item *item);
    void *observer;

    /* Set by the pass that computes stats; else NULL. */
    const struct grouping *grouping; /* NULL for lines too */
    struct categories *categories;
    struct label_groups *labels;

    /* Private. */
    struct reader *reader; /* NULL after the end or an error */
    unsigned threads;
    bool failed;
    struct read_error error;
    struct addr_map stack_lines;      /* for tools/runs/lines.c */
    struct addr_map frame_lines;      /* the same */
    struct addr_map line_roles;       /* the same */
    bool library_lines, lines_chosen; /* the same */
};

/* As reader_next. An error is kept for run_analyse to report, so treat it as the end. */
enum item_kind reading_next(struct reading *reading, struct item *item);

/* Reads to the end, for an analysis that wants only the final ledger. */
void reading_finish(struct reading *reading);

typedef void analysis_fn(struct reading *reading, void *context);

/* Reads the trace again, leaving `first->trace` as it is; an error is recorded in `first`. A file
 * that is still being written may be longer by then. */
void reading_repeat(struct reading *first, analysis_fn *analyse, void *context);

/* Calls `analyse` once for each process, from several threads at once, and shows progress. False,
 * after one line on stderr, if a trace can't be read; some processes are then left out. */
bool run_analyse(const struct run *run, analysis_fn *analyse, void *context);

/* The same in order on this thread, for an analysis that writes one stream. */
bool run_analyse_in_order(const struct run *run, analysis_fn *analyse, void *context);

/* The same for one process. */
bool run_analyse_one(const struct run *run, size_t index, analysis_fn *analyse, void *context);

/* The distinct texts of the notices in the traces analysed so far, up to a NULL. */
char *const *notices_read(void);
