/* Follows a process's events for what a diagnosis needs beyond the ledger, keeps the report on its
 * last failure, and tells whether the program survived that. The shim's writer thread and the
 * command feed it alike. Its size follows the number of sites. One thread at a time. */
#pragma once

#include "trace/categories/labeller.h"
#include "trace/oom/report.h"
#include "trace/oom/trends.h"

/* A failure that reached the program, and where the program was then. */
struct past_failure {
    struct event request;        /* its kind is EVENT_OOM if there was one */
    uint64_t allocs, forward_ns; /* as in struct trends */
};

/* Starts zeroed. Only `report` and `labeller` are for code outside trace/oom/. */
struct oom_watch {
    struct oom_report report;
    /* Set it for the report to have categories; the watch then owns it. The command leaves it NULL,
     * since it labels a whole trace. */
    struct labeller *labeller;
    struct trends trends;
    struct past_failure last, earlier;

    /* The driver's refusal of a PyTorch segment, if that was the failure before, and the totals
     * then. The failure of the tensor follows it. */
    struct event refusal;
    uint64_t refusal_held_bytes, refusal_tensors;

    struct oom_neighbours neighbours; /* listed since the last failure */
};

/* Call for every event, right after ledger_apply: by the time the program ends, what was live at a
 * failure has been freed. A failure that reaches the program replaces the report if `diagnose` is
 * set, at a cost that follows the live blocks. Calls malloc, and says less if that fails. */
void oom_watch_event(struct oom_watch *watch, const struct ledger *ledger,
                     const struct catalog *catalog, const struct event *event,
                     const struct change *change, bool diagnose);

void oom_watch_summary(struct oom_watch *watch, const struct ledger *ledger);
void oom_watch_clear(struct oom_watch *watch);

/* False for a refusal that a framework answers by emptying its cache and asking again. */
bool oom_reaches_program(const struct ledger *ledger, const struct event *failure);

/* Replaces `watch->report` with the diagnosis of `watch->last`. */
void oom_diagnose(struct oom_watch *watch, const struct ledger *ledger,
                  const struct catalog *catalog);

/* Part of that: fills in the causes from CAUSE_LEFTOVER to CAUSE_ABNORMAL_STEP, and each live
 * site's share of them. */
void oom_weigh_lines(struct oom_watch *watch, const struct ledger *ledger,
                     const struct catalog *catalog);
