/* Why a request for memory failed, and what to do about it. The dying process prints the report,
 * and `mempool peak` shows the same one from the trace; watch.h makes it. One thread at a time for
 * each report. */
#pragma once

#include "trace/categories/category.h"
#include "trace/ledger/mechanism.h"
#include "trace/ledger/phase.h"
#include "trace/oom/breakdown.h"

enum oom_cause {
    CAUSE_NONE,
    /* Those that are put down to lines, in the order in which they are considered. */
    CAUSE_LEFTOVER, /* of the attempt that failed before */
    CAUSE_MECHANISM,
    CAUSE_GROWTH,
    CAUSE_KEPT_DATA, /* made once, between steps that had fitted */
    CAUSE_ABNORMAL_STEP,
    CAUSE_FRAGMENTATION,
    LINE_CAUSES,
    CAUSE_LIVE_DATA = LINE_CAUSES,
    CAUSE_FRAMEWORK_CACHE,
    CAUSE_GRAPH_POOLS,
    CAUSE_WAITING_FREES,
    CAUSE_ROUNDING,
    CAUSE_DRIVER,
    CAUSE_OTHER_PROCESS,
    CAUSE_LIMIT,
    CAUSE_FRAMEWORK_LIMIT,
    CAUSE_TOO_LARGE,
    CAUSE_ONLY_BLOCKS, /* the trace can't tell: it doesn't see inside the framework's blocks */
    CAUSE_UNKNOWN,     /* the trace can't tell at all */
    OOM_CAUSES
};

/* What one site had live. */
struct oom_site {
    uint32_t site, stack;
    uint8_t owner;
    uint8_t phase;                     /* enum phase */
    const struct mechanism *mechanism; /* or NULL */
    struct amount live;
    /* Its part in each cause. For fragmentation, the free bytes that its tensors keep in use. */
    uint64_t blamed_bytes[LINE_CAUSES];
};

/* The other processes under the shim on that device. */
struct oom_neighbours {
    uint64_t count, bytes;
    uint64_t cached_bytes; /* that they were asked to release, and couldn't */
    uint64_t largest_bytes, largest_pid;
};

/* Starts zeroed; describes the last failure that reached the program. */
struct oom_report {
    enum oom_cause cause; /* CAUSE_NONE until there is a failure */
    enum oom_cause also;  /* a second thing that stood in the way, or CAUSE_NONE */
    enum oom_cause cap;   /* CAUSE_LIMIT or CAUSE_FRAMEWORK_LIMIT, if that refused the request */
    struct event request;
    uint64_t step;
    uint64_t capacity_bytes; /* of the device; 0 if unknown */
    uint64_t limit_bytes;    /* MEMPOOL_LIMIT; 0 if none */
    uint64_t held_bytes;     /* what counts against that */
    uint64_t free_bytes;     /* on the device, or under MEMPOOL_LIMIT if that refused */
    uint64_t lacking_bytes;  /* advice must free this much */
    struct breakdown breakdown;
    struct category_split categories; /* only in the shim; see oom_watch */
    uint64_t cause_bytes[OOM_CAUSES]; /* how much each cause accounts for */
    struct oom_site *live_sites;      /* in no order */
    size_t live_site_count;

    /* For the wording. */
    double step_ratio;   /* of an abnormal step to the largest before it */
    uint64_t earlier_ns; /* when the failure before was */
    uint64_t phase_bytes[PHASES];
    const struct mechanism *mechanism; /* of CAUSE_MECHANISM */
    struct oom_neighbours neighbours;
    uint8_t cache_owner;   /* whose cache most of CAUSE_FRAMEWORK_CACHE is */
    char alloc_conf[32];   /* the variable that PyTorch's allocator reads */
    uint8_t request_phase; /* enum phase */
    uint8_t framework;     /* enum owner: whose cache or blocks the causes speak of */
    bool expandable;       /* PyTorch uses expandable segments */
    bool is_of_snapshot;   /* which has neither the device's size nor any memory but PyTorch's */
    bool request_grows;
    bool graph_grows;   /* most growth is in the forward pass of a program that trains */
    bool models_grow;   /* most growth is of models that are made again and again */
    bool in_foreach;    /* the request is for a temporary of a foreach optimizer */
    bool in_first_step; /* of a model, which has yet to show how much it needs */

    /* What the program has done since. */
    uint64_t allocs_since, own_allocs_since; /* in all, and on the thread that failed */
    bool went_on;
};

void oom_report_clear(struct oom_report *report);

/* Whether there was a failure, and the program didn't survive it. `end` is NULL if the trace has no
 * end line. */
bool oom_ended_program(const struct oom_report *report, const struct process_end *end,
                       uint64_t length_ns);

/* Writes the report to stderr if a failure ended the program, or one line if the program survived
 * it. Call when it ends with a status other than 0. `trace_path` may be NULL. */
void oom_report_log(const struct oom_report *report, const struct catalog *catalog,
                    const struct process_end *end, const char *trace_path);

static inline bool oom_blames(const struct oom_report *report, enum oom_cause cause)
{
    return report->cause == cause || report->also == cause;
}

/* The first of the report's causes that is put down to lines, or CAUSE_NONE. */
static inline enum oom_cause oom_line_cause(const struct oom_report *report)
{
    return report->cause < LINE_CAUSES  ? report->cause
           : report->also < LINE_CAUSES ? report->also
                                        : CAUSE_NONE;
}

struct oom_sentence {
    char text[512];
};

const char *oom_cause_key(enum oom_cause cause);   /* for JSON: "live_data" */
const char *oom_lines_title(enum oom_cause cause); /* of such a cause: "lines that have grown" */
struct oom_sentence oom_describe_request(const struct oom_report *report);
struct oom_sentence oom_describe_cause(const struct oom_report *report, enum oom_cause cause);
struct oom_sentence oom_advice(const struct oom_report *report);
