#include "trace/oom/watch.h"

#include <signal.h>

#include "base/clock.h"
#include "base/macros.h"

/* A handler that reports the failure or saves a checkpoint allocates a little, and other threads
 * run on while the process ends. More than that is the program going on with its work. */
enum { HANDLER_ALLOCS = 16, HANDLER_STEPS = 1 };
#define OTHER_THREADS_NS (2 * NS_PER_S)

/* A trace with no end line is of a process that was killed, or that still runs. */
#define DYING_NS (10 * NS_PER_S)

enum { SIGNAL_STATUS = 128 };

bool oom_reaches_program(const struct ledger *ledger, const struct event *failure)
{
    const struct account *account = ledger_account(ledger, failure->device, failure->memory);
    if (!account || !event_fills_cache(failure))
        return account != NULL;
    return !(failure->flags & FLAG_SEGMENT) &&
           !(failure->owner == OWNER_TORCH && account_main_level(account) == LEVEL_USED);
}

static void note_neighbour(struct oom_neighbours *neighbours, const struct event *event)
{
    neighbours->count++;
    neighbours->bytes += event->size;
    neighbours->cached_bytes += event->block;
    if (event->size > neighbours->largest_bytes) {
        neighbours->largest_bytes = event->size;
        neighbours->largest_pid = event->addr;
    }
}

static void note_failure(struct oom_watch *watch, const struct ledger *ledger,
                         const struct catalog *catalog, const struct event *failure, bool diagnose)
{
    const struct account *account = ledger_account(ledger, failure->device, failure->memory);
    if (!account)
        return;
    bool reaches = oom_reaches_program(ledger, failure);
    if (reaches) {
        if (watch->last.request.owner != OWNER_DNN) /* cuDNN tries a smaller workspace itself */
            watch->earlier = watch->last;
        watch->last =
            (struct past_failure){*failure, watch->trends.allocs, watch->trends.forward_ns};
        if (diagnose)
            oom_diagnose(watch, ledger, catalog);
        if (watch->labeller) {
            labeller_note_failure(watch->labeller, account->index);
            watch->report.categories =
                labeller_split_now(watch->labeller, ledger, catalog, account);
        }
    }
    trends_observe_failure(&watch->trends, reaches && failure->owner != OWNER_DNN);
    watch->neighbours = (struct oom_neighbours){0};
    watch->refusal = failure->flags & FLAG_TENSOR ? (struct event){0} : *failure;
    watch->refusal_held_bytes = account->bytes[LEVEL_HELD];
    watch->refusal_tensors = account->tallies[LEVEL_TENSOR].allocs;
}

static void note_alloc_after(struct oom_watch *watch, const struct catalog *catalog,
                             const struct event *alloc)
{
    struct oom_report *report = &watch->report;
    const struct event *request = &report->request;
    bool is_retry = alloc->tid == request->tid && alloc->device == request->device &&
                    alloc->memory == request->memory && alloc->owner == request->owner &&
                    catalog_is_same_call(catalog, request->stack, alloc->stack);
    /* A framework's cache frees what it can, or asks for less, and the program never knows. */
    if (is_retry && event_fills_cache(request) && event_fills_cache(alloc)) {
        oom_report_clear(report);
        watch->last = watch->earlier;
        return;
    }
    report->allocs_since++;
    report->own_allocs_since += alloc->tid == request->tid;
    report->went_on |= (is_retry && request->stack) || report->own_allocs_since > HANDLER_ALLOCS ||
                       (report->allocs_since > HANDLER_ALLOCS &&
                        minus_or_zero(alloc->t_ns, request->t_ns) > OTHER_THREADS_NS);
}

void oom_watch_event(struct oom_watch *watch, const struct ledger *ledger,
                     const struct catalog *catalog, const struct event *event,
                     const struct change *change, bool diagnose)
{
    uint64_t allocs = watch->trends.allocs;
    if (change->sign && watch->labeller)
        labeller_observe(watch->labeller, ledger, catalog, event, change);
    if (change->sign)
        trends_observe(&watch->trends, ledger, catalog, change);
    else if (UNLIKELY(event->kind == EVENT_OOM))
        note_failure(watch, ledger, catalog, event, diagnose);
    else if (UNLIKELY(event->kind == EVENT_NEIGHBOUR))
        note_neighbour(&watch->neighbours, event);

    struct oom_report *report = &watch->report;
    if (LIKELY(report->cause == CAUSE_NONE))
        return;
    report->went_on |= ledger->steps > report->step + HANDLER_STEPS;
    if (watch->trends.allocs != allocs &&
        (event->memory != MEMORY_HOST || report->request.memory == MEMORY_HOST))
        note_alloc_after(watch, catalog, event);
}

/* A summary doesn't say which thread allocated. */
void oom_watch_summary(struct oom_watch *watch, const struct ledger *ledger)
{
    uint64_t allocs = watch->trends.allocs;
    trends_observe_summary(&watch->trends, ledger);
    struct oom_report *report = &watch->report;
    if (report->cause == CAUSE_NONE)
        return;
    report->allocs_since += watch->trends.allocs - allocs;
    report->went_on |=
        report->allocs_since > HANDLER_ALLOCS || ledger->steps > report->step + HANDLER_STEPS;
}

void oom_watch_clear(struct oom_watch *watch)
{
    oom_report_clear(&watch->report);
    trends_clear(&watch->trends);
    labeller_free(watch->labeller);
    *watch = (struct oom_watch){0};
}

/* Ctrl-C is the user's doing. But a launcher also sends SIGTERM to a rank that hangs after its
 * failure, so that clears only a program that has allocated since. */
bool oom_ended_program(const struct oom_report *report, const struct process_end *end,
                       uint64_t length_ns)
{
    if (report->cause == CAUSE_NONE || report->went_on)
        return false;
    if (!end)
        return minus_or_zero(length_ns, report->request.t_ns) < DYING_NS;
    return end->status != 0 && end->status != SIGNAL_STATUS + SIGINT &&
           !(end->status == SIGNAL_STATUS + SIGTERM && report->allocs_since);
}
