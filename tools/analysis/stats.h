/* What `stats` and `peak` say of a run: each process's totals, its peaks by owner and by line, its
 * last failure, and the lines that lose time. The results point into the run, and own the rest. */
#pragma once

#include "base/units.h"
#include "tools/analysis/categories/categories.h"
#include "tools/analysis/footprint.h"
#include "tools/analysis/groups/module_tree.h"
#include "tools/analysis/last_failure.h"
#include "tools/analysis/line_times.h"
#include "tools/analysis/mechanisms.h"
#include "tools/analysis/process_peak.h"

typedef ARRAY_OF(line_list) stack_list;

struct account_stats {
    int16_t device;
    uint8_t memory;          /* enum memory_kind */
    struct short_text title; /* "device 0", "pinned", "managed 0" */
    char *uuid, *gpu_name;   /* "" if unknown */
    uint64_t capacity_bytes; /* 0 if unknown */
    uint64_t limit_bytes;    /* MEMPOOL_LIMIT, if that is less; else 0 */

    struct tally tallies[BLOCK_LEVELS];
    uint64_t hits; /* allocations that didn't reach the driver */
    uint64_t peak_bytes[LEVELS];
    uint64_t end_bytes[LEVELS];
    struct breakdown end_breakdown;
    uint64_t flushes; /* times that a framework emptied its cache to ask again */

    /* The peak of what is in use: tensors where they are known, and other live blocks. */
    uint64_t used_bytes;
    struct moment peak;
    struct breakdown breakdown;
    struct account_categories categories;
    line_amounts lines, library_lines, scopes, nodes;
    module_tree modules;
    line_amounts parts; /* by split_line_of */
    stack_list stacks;  /* of the first `stack_count` lines */

    struct process_peak process_peak;
    const struct line *context_line; /* that made the first context; NULL if none was made */
    struct footprint footprint;      /* of the whole process */

    /* Private: to tell a flush's second refusal from a new flush. */
    uint64_t repeated_refusals;
    uint64_t refused_at;
};

struct failure_stats {
    struct oom_report report; /* its cause is CAUSE_NONE if nothing failed; it has no live_sites */
    struct account_categories categories; /* of the account in which it failed */
    const struct line *line;              /* that asked */
    const struct line *library_line;      /* where in a library it did; or NULL */
    line_amounts lines, library_lines, nodes;
    module_tree modules;
    line_amounts parts;   /* by split_line_of */
    line_amounts blamed;  /* the same; `bytes` are the line's part in oom_line_cause */
    line_amounts pinning; /* `bytes` are the free ones that the line's tensors trap in segments */
    stack_list stacks;
};

struct process_stats {
    const struct process *process;
    uint64_t length_ns, events, steps;
    uint64_t failures;    /* but for those that a framework answers with a flush */
    struct amount missed; /* allocations that only CUPTI saw */
    uint64_t shown_ns;    /* stats_compute_at: the moment that its accounts' peaks describe */
    bool ended;
    bool lacks_lines; /* some are cut short, or allocations and frees don't pair up */
    struct process_end end;
    ARRAY_OF(struct gap) gaps;
    ARRAY_OF(struct account_stats) accounts; /* devices first, in order */
    struct failure_stats failure;
    line_times times;
    mechanism_findings mechanisms;
    struct holders *holders; /* the latest search, or NULL */

    /* Private. */
    struct last_failure last_failure;
    struct mechanism_watch mechanism_watch;
};

/* Over the device memory of all processes: counts add up, and peaks are the largest. */
struct device_totals {
    uint64_t allocs, hits, tensors, driver_allocs, driver_bytes, flushes, failures;
    uint64_t peak_bytes[LEVELS];
};

struct run_stats {
    const struct run *run;
    uint64_t stack_count; /* set it before reading, to get that many lines' whole stacks */
    ARRAY_OF(struct process_stats) processes; /* in the run's order */
    struct device_totals totals;
    line_times times; /* of all processes, most first */
    uint64_t length_ns;
};

/* Reads the run. False after one line on stderr; clear the stats either way. */
bool stats_compute(struct run_stats *stats, const struct run *run, uint64_t stack_count);
void stats_clear(struct run_stats *stats);

/* The same, but each account's peak is what it had at `t_ns` (live_at.h). */
bool stats_compute_at(struct run_stats *stats, const struct run *run, uint64_t stack_count,
                      uint64_t t_ns);

/* The same, and in the same pass runs another analysis as run_analyse would. */
bool stats_compute_beside(struct run_stats *stats, const struct run *run, analysis_fn *analyse,
                          void *context);

/* The same in parts, for an analysis that makes the pass itself: begin; then in the callback,
 * prepare, observe every item and conclude; then combine. `reading->categories` is good until the
 * conclusion. */
void stats_begin(struct run_stats *stats, const struct run *run);
void stats_prepare(struct reading *reading);
void stats_observe(struct run_stats *stats, const struct reading *reading, enum item_kind kind,
                   const struct item *item);
void stats_conclude(struct run_stats *stats, struct reading *reading);
void stats_combine(struct run_stats *stats);

/* The device on which it used most; without one, the memory of which it did. NULL if none. */
const struct account_stats *main_account(const struct process_stats *process);

/* Whether a request failed, and the program didn't survive that. */
bool ran_out_of_memory(const struct process_stats *process);

/* Host memory comes from malloc, not from the driver, so it has no held bytes and no hits. */
static inline bool has_held_level(const struct account_stats *account)
{
    return account->memory != MEMORY_HOST;
}
