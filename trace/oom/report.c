/* The diagnosis. It rests on what PyTorch's allocator does when it needs a new segment: it asks the
 * driver; if refused, and unless a stream is capturing, it waits for the frees that other streams
 * delay, returns every wholly free segment outside its private pools, and asks again. Only then
 * does it report the tensor. Under its own memory fraction it never asks the driver at all. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "base/units.h"
#include "trace/oom/segments.h"
#include "trace/oom/watch.h"

enum {
    /* The driver takes this much at least, and up to this much more than it was asked for. */
    DRIVER_GRANULE_BYTES = 2 * MIB,
    /* Its stream-ordered pools grow by multiples of this. */
    POOL_CHUNK_BYTES = 32 * MIB,
    /* A job always has some unusable bytes, and a small request always fits in them. They are the
     * cause only from this part of the device on. */
    SIGNIFICANT_PERCENT = 5,
    /* In a model's first step, more requests are still to come, so making room for one is not
     * enough. */
    FIRST_STEP_PERCENT = 25,
    /* A job that fitted until it grew needs little to fail, unless something else took more. */
    GROWTH_PERCENT = 1,
};

/* The causes that are memory which this process's data doesn't need. */
static const enum oom_cause wastes[] = {CAUSE_FRAGMENTATION, CAUSE_FRAMEWORK_CACHE,
                                        CAUSE_GRAPH_POOLS,   CAUSE_WAITING_FREES,
                                        CAUSE_ROUNDING,      CAUSE_OTHER_PROCESS};

static void note_live_sites(struct oom_report *report, const struct ledger *ledger,
                            const struct catalog *catalog, const struct account *account,
                            const uint64_t *fragmented_by_site)
{
    enum level level = account_main_level(account);
    uint64_t most_framework_bytes = 0;
    report->live_sites = calloc(ledger->site_count + 1, sizeof *report->live_sites);
    for (uint32_t i = 0; i < ledger->site_count; i++) {
        const struct site *site = &ledger->sites[i];
        if (site->account != account->index || site->live.bytes == 0)
            continue;
        if (site_is_framework_cache(site)) {
            report->expandable |= site->via == VIA_VMM && site->owner == OWNER_TORCH;
            if (site->live.bytes > most_framework_bytes && !(site->flags & FLAG_SEGMENT)) {
                most_framework_bytes = site->live.bytes;
                report->framework = site->owner;
            }
        }
        if (!report->live_sites || !site_counts_in(site, level))
            continue;
        struct oom_site *live_site = &report->live_sites[report->live_site_count++];
        *live_site = (struct oom_site){i,
                                       site->stack,
                                       site->owner,
                                       site_phase(catalog, site),
                                       mechanism_of(ledger, catalog, site),
                                       .live = site->live};
        live_site->blamed_bytes[CAUSE_FRAGMENTATION] =
            fragmented_by_site ? fragmented_by_site[i] : 0;
        if (site->owner == OWNER_TORCH) /* a library's workspace doesn't follow the batch */
            report->phase_bytes[live_site->phase] += site->live.bytes;
    }
}

static void weigh_framework_cache(struct oom_report *report, struct segment_usage usage)
{
    uint64_t *bytes = report->cause_bytes;
    uint64_t cached = report->breakdown.cache_bytes[OWNER_TORCH];
    bool is_tensor = report->request.flags & FLAG_TENSOR;
    enum owner asker = is_tensor ? owner_framework(report->request.owner) : OWNER_PROGRAM;
    uint64_t fragmented = min_u64(usage.fragmented_bytes, cached);
    uint64_t empty = min_u64(usage.empty_bytes, cached - fragmented);
    if (asker == OWNER_TORCH) {
        bytes[CAUSE_GRAPH_POOLS] += empty; /* the flush left them, or a capture forbade it */
        bytes[CAUSE_FRAGMENTATION] = cached - empty;
    } else {
        bytes[CAUSE_FRAGMENTATION] = is_tensor ? 0 : fragmented;
        bytes[CAUSE_FRAMEWORK_CACHE] = cached - bytes[CAUSE_FRAGMENTATION];
    }
    /* The others keep all their free bytes from any request but their own. */
    report->cache_owner = OWNER_TORCH;
    uint64_t most_bytes = bytes[CAUSE_FRAMEWORK_CACHE];
    for (enum owner owner = 0; owner < OWNERS; owner++) {
        cached = owner_has_arrays(owner) ? report->breakdown.cache_bytes[owner] : 0;
        bytes[owner == asker ? CAUSE_FRAGMENTATION : CAUSE_FRAMEWORK_CACHE] += cached;
        if (owner != asker && cached > most_bytes) {
            most_bytes = cached;
            report->cache_owner = owner;
        }
    }
}

static void weigh_causes(struct oom_report *report, struct segment_usage usage, bool is_capped,
                         uint64_t device_bytes)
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
    weigh_framework_cache(report, usage);
    if (report->cap == CAUSE_FRAMEWORK_LIMIT && owner_has_arrays(report->request.owner))
        bytes[CAUSE_FRAMEWORK_CACHE] = 0; /* another's isn't under this one's cap */
    if (is_capped)                        /* which counts neither of these */
        return;
    bytes[CAUSE_DRIVER] = breakdown_driver_bytes(breakdown);
    bytes[CAUSE_OTHER_PROCESS] =
        minus_or_zero(device_bytes, report->free_bytes + breakdown->total_bytes);
}

/* The cause if no waste is. */
static enum oom_cause cause_in_use(const struct oom_report *report)
{
    const uint64_t *bytes = report->cause_bytes;
    if (bytes[CAUSE_DRIVER] > bytes[CAUSE_LIVE_DATA] / 2 + report->request.size &&
        bytes[CAUSE_DRIVER] >= report->lacking_bytes)
        return CAUSE_DRIVER;
    return bytes[CAUSE_ONLY_BLOCKS] > bytes[CAUSE_LIVE_DATA] / 2 ? CAUSE_ONLY_BLOCKS
                                                                 : CAUSE_LIVE_DATA;
}

static enum oom_cause largest_waste(const struct oom_report *report)
{
    enum oom_cause largest = wastes[0];
    for (size_t i = 1; i < COUNT_OF(wastes); i++)
        if (report->cause_bytes[wastes[i]] > report->cause_bytes[largest])
            largest = wastes[i];
    return largest;
}

/* The first of the causes in the program's own use of memory whose removal would have made room, or
 * CAUSE_NONE. They come before waste: with growth, removing waste only puts the failure off. One
 * that is small beside a later one gives way to that. */
static enum oom_cause cause_in_program(const struct oom_report *report, uint64_t room)
{
    const uint64_t *bytes = report->cause_bytes;
    uint64_t fewest = max_u64(room / 100 * GROWTH_PERCENT, min_u64(room / 100 * SIGNIFICANT_PERCENT,
                                                                   bytes[largest_waste(report)]));
    enum oom_cause found = CAUSE_NONE;
    for (enum oom_cause cause = CAUSE_LEFTOVER; cause <= CAUSE_ABNORMAL_STEP; cause++) {
        uint64_t freed = bytes[cause];
        if (cause == CAUSE_GROWTH && report->request_grows)
            freed += report->request.size;
        bool may_need_more =
            report->in_first_step && cause != CAUSE_GROWTH &&
            !(cause == CAUSE_MECHANISM && report->mechanism && report->mechanism->is_transient);
        if (freed >= report->lacking_bytes && bytes[cause] > 2 * bytes[found] &&
            bytes[cause] > (may_need_more ? room / 100 * FIRST_STEP_PERCENT : fewest))
            found = cause;
    }
    return found;
}

/* Names the cause and the second one, given `room` bytes in all. */
static void choose_causes(struct oom_report *report, uint64_t room)
{
    const uint64_t *bytes = report->cause_bytes;
    enum oom_cause in_use = cause_in_use(report), waste = largest_waste(report);
    bool makes_room = bytes[waste] >= report->lacking_bytes;
    bool significant = bytes[waste] > room / 100 * SIGNIFICANT_PERCENT;
    enum oom_cause in_program = cause_in_program(report, room);
    if (in_program != CAUSE_NONE) {
        report->cause = in_program;
        bool is_abnormal_too =
            in_program != CAUSE_ABNORMAL_STEP &&
            bytes[CAUSE_ABNORMAL_STEP] > max_u64(report->lacking_bytes, bytes[in_program] / 2);
        report->also = is_abnormal_too ? CAUSE_ABNORMAL_STEP : significant ? waste : CAUSE_NONE;
    } else if (significant && makes_room &&
               (!report->in_first_step || bytes[waste] > room / 100 * FIRST_STEP_PERCENT)) {
        report->cause = waste;
        report->also = bytes[in_use] > bytes[waste] ? in_use : CAUSE_NONE;
    } else {
        report->cause = in_use;
        /* A few missing bytes are more likely the driver's own than another process's. */
        if (significant || (makes_room && waste != CAUSE_OTHER_PROCESS))
            report->also = waste;
    }
}

/* The cap that refused the request, or CAUSE_NONE if the device did. Sets the free bytes. */
static enum oom_cause find_cap(struct oom_watch *watch, const struct account *account)
{
    struct oom_report *report = &watch->report;
    const struct event *request = &report->request, *refusal = &watch->refusal;
    bool is_tensor = request->flags & FLAG_TENSOR;
    bool was_refused = is_tensor && refusal->kind == EVENT_OOM && refusal->tid == request->tid &&
                       refusal->device == request->device &&
                       watch->refusal_tensors == account->tallies[LEVEL_TENSOR].allocs;
    /* The flag is missing if another thread freed memory before the failure was recorded. */
    const struct event *refused = was_refused ? refusal : request;
    bool only_limit_explains = report->limit_bytes && !(refused->flags & FLAG_TENSOR) &&
                               refused->size &&
                               minus_or_zero(refused->block, refused->size) >= DRIVER_GRANULE_BYTES;
    if (refused->flags & FLAG_LIMIT || only_limit_explains) {
        report->free_bytes = minus_or_zero(report->limit_bytes, report->held_bytes);
        return CAUSE_LIMIT;
    }
    /* An expandable segment gives back the pages that it got before the one that was refused. */
    report->free_bytes =
        was_refused ? refusal->block + minus_or_zero(watch->refusal_held_bytes, report->held_bytes)
                    : request->block;
    bool device_was_short =
        request->block > 0 && request->block < request->size && !owner_has_arrays(request->owner);
    return is_tensor && !was_refused && !device_was_short ? CAUSE_FRAMEWORK_LIMIT : CAUSE_NONE;
}

/* A cap comes first, with what filled it second; but raising it is no cure for growth and the
 * like, so those come before it. */
static void choose_under_cap(struct oom_report *report, enum oom_cause cap)
{
    choose_causes(report, report->held_bytes);
    if (report->cause <= CAUSE_ABNORMAL_STEP) {
        report->also = report->also == CAUSE_ABNORMAL_STEP ? report->also : cap;
    } else {
        report->also = report->cause_bytes[report->cause] ? report->cause : CAUSE_NONE;
        report->cause = cap;
    }
}

static void choose(struct oom_watch *watch, const struct account *account,
                   struct segment_usage usage)
{
    struct oom_report *report = &watch->report;
    const struct event *request = &report->request;
    enum oom_cause cap = report->cap = find_cap(watch, account);
    /* A snapshot's device is at least as large as the most that PyTorch has held. */
    uint64_t device_bytes =
        report->is_of_snapshot ? account_peak(account, LEVEL_HELD) : report->capacity_bytes;
    weigh_causes(report, usage, cap != CAUSE_NONE, device_bytes);

    /* A framework's cap isn't in the trace, so assume that nothing was free under it. */
    uint64_t needed = request->size;
    if (request->via == VIA_POOL && needed <= MAX_EVENT_BYTES)
        needed = round_up(needed, POOL_CHUNK_BYTES);
    if (request->flags & FLAG_TENSOR && cap != CAUSE_FRAMEWORK_LIMIT)
        needed = max_u64(needed, watch->refusal.size); /* a whole segment */
    report->lacking_bytes = max_u64(
        cap == CAUSE_FRAMEWORK_LIMIT ? needed : minus_or_zero(needed, report->free_bytes), 1);

    bool had_room = cap == CAUSE_NONE && needed > 0 &&
                    minus_or_zero(report->free_bytes, needed) >= DRIVER_GRANULE_BYTES;
    if (request->memory != MEMORY_DEVICE || had_room)
        report->cause = CAUSE_UNKNOWN;
    else if (report->capacity_bytes && request->size > report->capacity_bytes)
        report->cause = CAUSE_TOO_LARGE;
    else if (cap != CAUSE_NONE)
        choose_under_cap(report, cap);
    else
        choose_causes(report, max_u64(device_bytes, report->breakdown.total_bytes));
}

static void describe_request(struct oom_report *report, const struct trends *trends,
                             const struct catalog *catalog)
{
    const struct event *request = &report->request;
    report->request_phase =
        site_phase(catalog, &(struct site){.stack = request->stack, .flags = request->flags});
    report->in_first_step =
        trends->forward_passes <= 1 && report->step == 0 && report->request_phase != PHASE_OTHER;
    const struct python_part *python = stack_python(catalog, request->stack);
    for (uint32_t i = 0; i < python->depth; i++)
        report->in_foreach |=
            !!strstr(catalog_function(catalog, python->frames[i].function)->name, "_multi_tensor_");
}

void oom_diagnose(struct oom_watch *watch, const struct ledger *ledger,
                  const struct catalog *catalog)
{
    struct oom_report *report = &watch->report;
    const struct event *failure = &watch->last.request;
    const struct account *account = ledger_account(ledger, failure->device, failure->memory);
    free(report->live_sites);
    *report = (struct oom_report){
        .request = *failure,
        .step = ledger->steps,
        .capacity_bytes = catalog_device(catalog, failure->device)->total_bytes,
        .limit_bytes = catalog->process ? catalog->process->limit_bytes : 0,
        .held_bytes = account->bytes[LEVEL_HELD],
        .breakdown = breakdown_now(ledger, account),
        .neighbours = watch->neighbours,
        .is_of_snapshot = catalog_find_named(catalog, TABLE_NOTICE, NOTICE_SNAPSHOT) != NULL,
    };
    const char *variable = catalog_find_named(catalog, TABLE_FACT, FACT_TORCH_ALLOC_CONF);
    snprintf(report->alloc_conf, sizeof report->alloc_conf, "%s",
             variable ? variable : "PYTORCH_CUDA_ALLOC_CONF");
    describe_request(report, &watch->trends, catalog);

    uint64_t *fragmented_by_site = calloc(ledger->site_count + 1, sizeof *fragmented_by_site);
    struct segment_usage usage = {0};
    if (fragmented_by_site)
        usage = segment_usage_of(ledger, account, fragmented_by_site);
    note_live_sites(report, ledger, catalog, account, fragmented_by_site);
    free(fragmented_by_site);
    oom_weigh_lines(watch, ledger, catalog);
    choose(watch, account, usage);
}

void oom_report_clear(struct oom_report *report)
{
    free(report->live_sites);
    *report = (struct oom_report){0};
}
