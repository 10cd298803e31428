/* The diagnosis. It rests on what PyTorch's allocator does when it needs a new segment: it asks the
 * driver; if refused, and unless a stream is capturing, it waits for the frees that other streams
 * delay, returns every wholly free segment outside its private pools, and asks again. Only then
 * does it report the tensor. Under its own memory fraction it never asks the driver at all. */
#include "trace/oom/report.h"

#include <stdlib.h>

#include "base/macros.h"
#include "base/units.h"
#include "trace/oom/segments.h"

enum {
    /* The driver takes this much at least, and up to this much more than it was asked for. */
    DRIVER_GRANULE_BYTES = 2 * MIB,
    /* A job always has some unusable bytes, and a small request always fits in them. They are the
     * cause only from this part of the device on. */
    SIGNIFICANT_PERCENT = 5,
};

/* The causes that are memory which this process's data doesn't need. */
static const enum oom_cause wastes[] = {CAUSE_FRAGMENTATION, CAUSE_FRAMEWORK_CACHE,
                                        CAUSE_GRAPH_POOLS,   CAUSE_WAITING_FREES,
                                        CAUSE_ROUNDING,      CAUSE_OTHER_PROCESS};

bool oom_reaches_program(const struct ledger *ledger, const struct event *failure)
{
    const struct account *account = ledger_account(ledger, failure->device, failure->memory);
    return account && !(failure->owner == OWNER_TORCH && event_fills_cache(failure) &&
                        account_main_level(account) == LEVEL_USED);
}

static void note_holders(struct oom_report *report, const struct ledger *ledger,
                         const struct account *account, const uint64_t *pinned_by_site)
{
    enum level level = account_main_level(account);
    uint64_t most_framework_bytes = 0;
    report->holders = calloc(ledger->site_count + 1, sizeof *report->holders);
    for (uint32_t i = 0; i < ledger->site_count; i++) {
        const struct site *site = &ledger->sites[i];
        if (site->account != account->index || site->live.bytes == 0)
            continue;
        if (site->level == LEVEL_LIVE && site->flags & FLAG_FRAMEWORK) {
            report->expandable |= site->via == VIA_VMM;
            if (site->live.bytes > most_framework_bytes) {
                most_framework_bytes = site->live.bytes;
                report->framework = site->owner;
            }
        }
        if (report->holders && site_counts_in(site, level))
            report->holders[report->holder_count++] = (struct oom_holder){
                site->stack, site->owner, site->live, pinned_by_site ? pinned_by_site[i] : 0};
    }
}

static void weigh_framework_cache(struct oom_report *report, struct segment_survey survey)
{
    uint64_t *bytes = report->cause_bytes;
    uint64_t cached = report->breakdown.bytes[SHARE_FRAMEWORK_CACHE];
    uint64_t pinned = min_u64(survey.fragmented_bytes, cached);
    uint64_t empty = min_u64(survey.empty_bytes, cached - pinned);
    if (report->request.flags & FLAG_TENSOR) {
        bytes[CAUSE_GRAPH_POOLS] += empty; /* the flush left them, or a capture forbade it */
        bytes[CAUSE_FRAGMENTATION] = cached - empty;
    } else {
        bytes[CAUSE_FRAGMENTATION] = pinned;
        bytes[CAUSE_FRAMEWORK_CACHE] = cached - pinned;
    }
}

static void weigh_causes(struct oom_report *report, struct segment_survey survey, bool is_capped)
{
    const struct breakdown *breakdown = &report->breakdown;
    uint64_t *bytes = report->cause_bytes;
    bytes[CAUSE_LIVE_DATA] = breakdown->bytes[SHARE_TENSORS];
    for (enum owner owner = 0; owner < OWNERS; owner++)
        bytes[CAUSE_LIVE_DATA] += breakdown->bytes[SHARE_OWNER + owner];
    bytes[CAUSE_ONLY_BLOCKS] = breakdown->opaque_bytes;
    bytes[CAUSE_GRAPH_POOLS] = breakdown->bytes[SHARE_GRAPH_POOLS];
    bytes[CAUSE_WAITING_FREES] = breakdown->bytes[SHARE_DRIVER_POOLS];
    bytes[CAUSE_ROUNDING] = breakdown->bytes[SHARE_POOL];
    bytes[CAUSE_DRIVER] = breakdown->bytes[SHARE_CONTEXT] + breakdown->bytes[SHARE_CODE] +
                          (breakdown->remainder_bytes > 0 ? breakdown->remainder_bytes : 0);
    weigh_framework_cache(report, survey);
    if (!is_capped)
        bytes[CAUSE_OTHER_PROCESS] =
            minus_or_zero(report->capacity_bytes, report->free_bytes + breakdown->total_bytes);
}

/* The cause if no waste is. */
static enum oom_cause cause_in_use(const struct oom_report *report)
{
    const uint64_t *bytes = report->cause_bytes;
    if (bytes[CAUSE_DRIVER] > bytes[CAUSE_LIVE_DATA] + report->request.size)
        return CAUSE_DRIVER;
    return bytes[CAUSE_ONLY_BLOCKS] > bytes[CAUSE_LIVE_DATA] / 2 ? CAUSE_ONLY_BLOCKS
                                                                 : CAUSE_LIVE_DATA;
}

/* Names the cause and the second one, given `room` bytes in all and `lacking` too few. */
static void choose_causes(struct oom_report *report, uint64_t room, uint64_t lacking)
{
    const uint64_t *bytes = report->cause_bytes;
    enum oom_cause in_use = cause_in_use(report), largest = wastes[0];
    uint64_t wasted = 0;
    for (size_t i = 0; i < COUNT_OF(wastes); i++) {
        wasted += bytes[wastes[i]];
        largest = bytes[wastes[i]] > bytes[largest] ? wastes[i] : largest;
    }
    bool significant = bytes[largest] > room / 100 * SIGNIFICANT_PERCENT;
    if (significant && wasted >= lacking) {
        report->cause = largest;
        report->also = bytes[in_use] > bytes[largest] ? in_use : CAUSE_NONE;
        return;
    }
    report->cause = in_use;
    /* A few missing bytes are more likely the driver's own than a neighbour's. */
    if (significant || (bytes[largest] >= lacking && largest != CAUSE_OTHER_PROCESS))
        report->also = largest;
}

/* The cap that refused the request, or CAUSE_NONE if the device did. Sets the free bytes. */
static enum oom_cause find_cap(struct oom_report *report, const struct account *account)
{
    const struct event *request = &report->request, *refusal = &report->refusal;
    uint64_t held = account->bytes[LEVEL_HELD];
    bool is_tensor = request->flags & FLAG_TENSOR;
    bool was_refused = is_tensor && refusal->kind == EVENT_OOM && refusal->tid == request->tid &&
                       refusal->device == request->device &&
                       report->refusal_tensors == account->tallies[LEVEL_TENSOR].allocs;
    /* An expandable segment gives back the pages that it got before the one that was refused. */
    report->free_bytes = was_refused
                             ? refusal->block + minus_or_zero(report->refusal_held_bytes, held)
                             : request->block;

    if ((was_refused ? refusal : request)->flags & FLAG_LIMIT)
        return CAUSE_LIMIT;
    bool device_was_short = request->block > 0 && request->block < request->size;
    return is_tensor && !was_refused && !device_was_short ? CAUSE_FRAMEWORK_LIMIT : CAUSE_NONE;
}

static void diagnose(struct oom_report *report, const struct account *account,
                     struct segment_survey survey)
{
    const struct event *request = &report->request;
    enum oom_cause cap = find_cap(report, account);
    weigh_causes(report, survey, cap != CAUSE_NONE);

    uint64_t needed = request->size;
    if (request->flags & FLAG_TENSOR && cap != CAUSE_FRAMEWORK_LIMIT)
        needed = max_u64(needed, report->refusal.size); /* a whole segment */
    uint64_t lacking = max_u64(minus_or_zero(needed, report->free_bytes), 1);

    bool had_room = cap == CAUSE_NONE && needed > 0 &&
                    minus_or_zero(report->free_bytes, needed) >= DRIVER_GRANULE_BYTES;
    if (request->memory != MEMORY_DEVICE || had_room) {
        report->cause = CAUSE_UNKNOWN;
    } else if (report->capacity_bytes && request->size > report->capacity_bytes) {
        report->cause = CAUSE_TOO_LARGE;
    } else if (cap != CAUSE_NONE) {
        /* A framework's cap isn't in the trace, so assume that nothing was free under it. */
        choose_causes(report, account->bytes[LEVEL_HELD], cap == CAUSE_LIMIT ? lacking : needed);
        report->also = report->cause_bytes[report->cause] ? report->cause : CAUSE_NONE;
        report->cause = cap;
    } else {
        choose_causes(report, max_u64(report->capacity_bytes, report->breakdown.total_bytes),
                      lacking);
    }
}

static void describe_failure(struct oom_report *report, const struct ledger *ledger,
                             const struct catalog *catalog, const struct account *account,
                             const struct event *failure)
{
    free(report->holders);
    *report = (struct oom_report){
        .request = *failure,
        .step = ledger->steps,
        .capacity_bytes = catalog_device(catalog, failure->device)->total_bytes,
        .limit_bytes = catalog->process ? catalog->process->limit_bytes : 0,
        .breakdown = breakdown_now(ledger, account),
        .refusal = report->refusal,
        .refusal_held_bytes = report->refusal_held_bytes,
        .refusal_tensors = report->refusal_tensors,
    };
    uint64_t *pinned_by_site = calloc(ledger->site_count + 1, sizeof *pinned_by_site);
    struct segment_survey survey = {0};
    if (pinned_by_site)
        survey = survey_segments(ledger, account, pinned_by_site);
    note_holders(report, ledger, account, pinned_by_site);
    free(pinned_by_site);
    diagnose(report, account, survey);
}

void oom_report_observe(struct oom_report *report, const struct ledger *ledger,
                        const struct catalog *catalog, const struct event *failure)
{
    const struct account *account = ledger_account(ledger, failure->device, failure->memory);
    if (!account)
        return;
    if (oom_reaches_program(ledger, failure))
        describe_failure(report, ledger, catalog, account, failure);

    report->refusal = failure->flags & FLAG_TENSOR ? (struct event){0} : *failure;
    report->refusal_held_bytes = account->bytes[LEVEL_HELD];
    report->refusal_tensors = account->tallies[LEVEL_TENSOR].allocs;
}

/* A retry has other native frames. Its Python frames tell it from a handler of the failure. */
void oom_report_observe_alloc(struct oom_report *report, const struct catalog *catalog,
                              const struct event *alloc)
{
    const struct event *request = &report->request;
    if (event_fills_cache(request) && event_fills_cache(alloc) && alloc->owner == request->owner &&
        alloc->tid == request->tid && alloc->device == request->device &&
        alloc->memory == request->memory &&
        catalog_stack(catalog, alloc->stack)->python ==
            catalog_stack(catalog, request->stack)->python)
        oom_report_clear(report);
}

void oom_report_clear(struct oom_report *report)
{
    free(report->holders);
    *report = (struct oom_report){0};
}
