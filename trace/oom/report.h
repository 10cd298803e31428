/* Why a request failed. Pure logic over the ledger, shared by the dying process, which prints the
 * short report, and by `mempool peak`. One thread at a time for each report. */
#pragma once

#include "trace/catalog.h"
#include "trace/ledger.h"
#include "trace/oom/breakdown.h"

enum oom_cause {
    CAUSE_NONE,
    CAUSE_LIVE_DATA,
    CAUSE_FRAGMENTATION,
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

/* What one stack had live. */
struct oom_holder {
    uint32_t stack;
    uint8_t owner;
    struct amount live;
    uint64_t
        fragmented_bytes; /* its part of the free bytes in the segments that its tensors are in */
};

/* Starts zeroed; describes the last failure that reached the program. */
struct oom_report {
    enum oom_cause cause; /* CAUSE_NONE until there is a failure */
    enum oom_cause also;  /* a second thing that stood in the way, or CAUSE_NONE */
    struct event request;
    uint64_t step;
    uint64_t capacity_bytes; /* of the device; 0 if unknown */
    uint64_t limit_bytes;    /* MEMPOOL_LIMIT; 0 if none */
    uint64_t free_bytes;
    struct breakdown breakdown;
    uint64_t cause_bytes[OOM_CAUSES]; /* how much each cause accounts for */
    uint8_t framework;                /* enum owner: whose cache or blocks the causes speak of */
    bool expandable;                  /* PyTorch uses expandable segments */
    struct oom_holder *holders;       /* one for each site, in no order */
    size_t holder_count;

    /* Private: the driver's last refusal of a PyTorch segment, and the totals then. */
    struct event refusal;
    uint64_t refusal_held_bytes;
    uint64_t refusal_tensors;
};

/* Call for every EVENT_OOM, right after ledger_apply: by the time the program ends, what was live
 * has been freed. Calls malloc, and does without the holders if that fails. */
void oom_report_observe(struct oom_report *report, const struct ledger *ledger,
                        const struct catalog *catalog, const struct event *failure);

/* Whether oom_report_observe would describe this failure, at a cost that follows the live blocks.
 * It only notes one that PyTorch answers by flushing its cache. */
bool oom_reaches_program(const struct ledger *ledger, const struct event *failure);

/* Call for every EVENT_ALLOC while the report has a cause. A cache that is refused frees what it
 * can, or asks for less; if it then gets its block, the report is cleared. */
void oom_report_observe_alloc(struct oom_report *report, const struct catalog *catalog,
                              const struct event *alloc);

/* Writes the short report to stderr, if there was a failure. Call when the program ends with a
 * status other than 0, at `end_ns` on the events' clock. `trace_path` may be NULL. */
void oom_report_log(const struct oom_report *report, const struct catalog *catalog, uint64_t end_ns,
                    const char *trace_path);

void oom_report_clear(struct oom_report *report);

static inline bool oom_blames(const struct oom_report *report, enum oom_cause cause)
{
    return report->cause == cause || report->also == cause;
}

struct oom_sentence {
    char text[320];
};

const char *oom_cause_key(enum oom_cause cause); /* for JSON: "live_data" */
struct oom_sentence oom_describe_request(const struct oom_report *report);
struct oom_sentence oom_describe_cause(const struct oom_report *report, enum oom_cause cause);
struct oom_sentence oom_advice(const struct oom_report *report);
