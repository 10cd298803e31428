#include "tools/analysis/mechanisms.h"

#include <stdlib.h>
#include <string.h>

enum {
    BYTES_DIVISOR = 10, /* a finding has a tenth of the peak, */
    TIME_DIVISOR = 100, /* or a hundredth of the time over which it happens */
    FEWEST_REFILLS = 8,
    FEWEST_STRANDED = 4, /* a copy stream or two have segments of their own by design */
};

/* Any data loader has this much pinned, and rounding it does no harm. */
#define FEWEST_PINNED_BYTES (256 * MIB)

/* PyTorch asks the driver only if no cached block fits, and an empty segment of the same size fits
 * unless it belongs to another stream, or to a private pool. The same call makes that unlikely. */
static void add_segment(struct mechanism_watch *watch, const struct trace *trace,
                        const struct event *event)
{
    segments_add(&watch->segments, trace, event);
    if (watch->segments.extra.bytes > watch->most_stranded.bytes) {
        watch->most_stranded = watch->segments.extra;
        watch->stranded_stack = event->stack;
    }
}

static void count_refill(struct refills *refills, uint64_t t_ns)
{
    if (refills->times++ == 0)
        refills->first_ns = t_ns;
    refills->last_ns = t_ns;
}

static struct refills *refills_of(struct mechanism_watch *watch, uint32_t stack)
{
    while (watch->emptyings.count <= stack)
        (void)ARRAY_PUSH(&watch->emptyings);
    return &watch->emptyings.items[stack];
}

static void observe_segment(struct mechanism_watch *watch, const struct trace *trace,
                            const struct site *site, const struct item *item)
{
    const struct event *event = &item->event;
    if (item->change.sign < 0) {
        segments_remove(&watch->segments, event->addr);
        if (watch->is_flushing) /* after a refusal, which is not the program's doing */
            return;
        refills_of(watch, event->stack)->dur_ns += event->dur_ns;
        watch->emptied_bytes =
            (watch->is_refilling ? 0 : watch->emptied_bytes) + item->change.block.size;
        watch->emptied_by = event->stack;
        watch->is_refilling = false;
        return;
    }
    if (site->via == VIA_MALLOC)
        add_segment(watch, trace, event);
    if (!watch->emptied_bytes)
        return;
    struct refills *refills = refills_of(watch, watch->emptied_by);
    refills->dur_ns += event->dur_ns;
    if (!watch->is_refilling)
        count_refill(refills, event->t_ns);
    watch->is_refilling = true;
    watch->emptied_bytes = minus_or_zero(watch->emptied_bytes, event->size);
}

/* The pool's growth is recorded just before the allocation that caused it. */
static void observe_driver_pool(struct mechanism_watch *watch, const struct event *event)
{
    if (event->kind == EVENT_RELEASE) {
        watch->pool_shrank = true;
    } else if (event->kind == EVENT_ACQUIRE) {
        if (watch->pool_shrank)
            count_refill(&watch->pool, event->t_ns);
        watch->pool_regrew = watch->pool.times > 0;
        watch->pool_shrank = false;
    } else if (event->kind == EVENT_ALLOC && watch->pool_regrew) {
        watch->pool.dur_ns += event->dur_ns;
        watch->pool_stack = event->stack;
        watch->pool_regrew = false;
    }
}

static void observe_pinned(struct mechanism_watch *watch, const struct event *event)
{
    if (event->kind == EVENT_ROUNDED) {
        if (!watch->rounding.slot_words)
            watch->rounding = ADDR_MAP_OF(uint64_t);
        uint64_t *bytes = addr_map_put(&watch->rounding, event->addr);
        if (bytes && !*bytes) {
            *bytes = minus_or_zero(event->block, event->size);
            watch->rounding_bytes += *bytes;
        }
        watch->most_rounding_bytes = max_u64(watch->most_rounding_bytes, watch->rounding_bytes);
    } else if (event->kind == EVENT_FREE && watch->rounding.count) {
        uint64_t *bytes = addr_map_get(&watch->rounding, event->addr);
        if (bytes) {
            watch->rounding_bytes -= *bytes;
            addr_map_remove(&watch->rounding, bytes);
        }
    }
}

void mechanisms_observe(struct mechanism_watch *watch, const struct trace *trace,
                        const struct item *item)
{
    const struct change *change = &item->change;
    watch->is_flushing |= item->event.kind == EVENT_OOM;
    if (item->event.memory == MEMORY_PINNED)
        observe_pinned(watch, &item->event);
    if (!change->sign || change->account->memory != MEMORY_DEVICE)
        return;
    const struct site *site = &trace->ledger->sites[change->block.site];
    if (change->level == LEVEL_TENSOR) {
        segments_count_tensor(&watch->segments, change->block.addr, change->sign > 0);
        watch->is_flushing &= change->sign < 0;
    } else if (site->via == VIA_POOL) {
        observe_driver_pool(watch, &item->event);
    } else if (change->level == LEVEL_LIVE && !site_counts_in(site, LEVEL_USED) &&
               !(site->flags & (FLAG_CAPTURE | FLAG_SEGMENT))) {
        observe_segment(watch, trace, site, item);
    }
}

void mechanisms_forget_blocks(struct mechanism_watch *watch)
{
    segments_clear(&watch->segments);
    watch->emptied_bytes = watch->rounding_bytes = 0;
    watch->pool_shrank = false;
    addr_map_clear(&watch->rounding);
}

static void add_finding(mechanism_findings *findings, struct reading *reading, enum mechanism_id id,
                        uint32_t stack, struct mechanism_finding finding)
{
    finding.mechanism = &mechanisms[id];
    finding.line = stack ? split_line_of(reading, stack) : NULL;
    *ARRAY_PUSH(findings) = finding;
}

void mechanisms_at_peak(mechanism_findings *findings, struct reading *reading,
                        const struct account *account)
{
    struct mechanism_use uses[MECHANISMS];
    mechanisms_in_use(reading->trace.ledger, &reading->trace.catalog, account,
                      account_main_level(account), uses);
    uint64_t fewest_bytes = max_u64(account_main_peak(account) / BYTES_DIVISOR,
                                    account->memory == MEMORY_PINNED ? FEWEST_PINNED_BYTES : MIB);
    for (enum mechanism_id id = 0; id < MECHANISMS; id++)
        if (uses[id].live.bytes >= fewest_bytes)
            add_finding(findings, reading, id, uses[id].stack,
                        (struct mechanism_finding){.bytes = uses[id].live.bytes});
}

static void add_if_costly(mechanism_findings *findings, struct reading *reading,
                          enum mechanism_id id, uint32_t stack, const struct refills *refills)
{
    if (refills->times >= FEWEST_REFILLS &&
        refills->dur_ns > (refills->last_ns - refills->first_ns) / TIME_DIVISOR)
        add_finding(findings, reading, id, stack,
                    (struct mechanism_finding){.dur_ns = refills->dur_ns, .times = refills->times});
}

/* PyTorch also empties its cache by itself, as after cuDNN's search and before a graph's capture.
 */
static bool calls_empty_cache(const struct catalog *catalog, uint32_t stack)
{
    struct source_line caller = catalog_library_line(catalog, stack);
    if (!caller.file)
        caller = catalog_user_line(catalog, stack);
    const struct python_part *part = stack_python(catalog, stack);
    return caller.depth == 0 ||
           strcmp(catalog_function(catalog, part->frames[caller.depth - 1].function)->name,
                  "empty_cache") == 0;
}

/* Without tensors, every segment looks empty. */
static uint64_t most_in_segments(const struct ledger *ledger)
{
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < ledger->account_count; i++)
        if (account_main_level(ledger->accounts[i]) == LEVEL_USED)
            bytes = max_u64(bytes, account_peak(ledger->accounts[i], LEVEL_LIVE));
    return bytes;
}

/* Where the trace has the sizes before rounding, little rounding is no finding. */
static void measure_rounding(mechanism_findings *findings, const struct mechanism_watch *watch)
{
    size_t kept = 0;
    FOR_EACH (finding, findings) {
        if (finding->mechanism == &mechanisms[MECHANISM_PINNED_ROUNDING] &&
            watch->rounding.slot_words) {
            if (watch->most_rounding_bytes < finding->bytes / BYTES_DIVISOR)
                continue;
            finding->asked_bytes = minus_or_zero(finding->bytes, watch->most_rounding_bytes);
        }
        findings->items[kept++] = *finding;
    }
    findings->count = kept;
}

mechanism_findings mechanisms_conclude(struct mechanism_watch *watch, struct reading *reading)
{
    const struct trace *trace = &reading->trace;
    mechanism_findings findings = {0};
    for (uint32_t i = 0; i < trace->ledger->account_count; i++)
        mechanisms_at_peak(&findings, reading, trace->ledger->accounts[i]);
    measure_rounding(&findings, watch);

    uint64_t segment_bytes = most_in_segments(trace->ledger);
    if (segment_bytes && watch->most_stranded.count >= FEWEST_STRANDED &&
        watch->most_stranded.bytes >= segment_bytes / BYTES_DIVISOR)
        add_finding(&findings, reading, MECHANISM_STREAM_CACHE, watch->stranded_stack,
                    (struct mechanism_finding){.bytes = watch->most_stranded.bytes});
    for (uint32_t stack = 0; stack < watch->emptyings.count; stack++)
        if (refills_of(watch, stack)->times && calls_empty_cache(&trace->catalog, stack))
            add_if_costly(&findings, reading, MECHANISM_EMPTY_CACHE, stack,
                          refills_of(watch, stack));
    add_if_costly(&findings, reading, MECHANISM_RELEASE_THRESHOLD, watch->pool_stack, &watch->pool);

    addr_map_clear(&watch->rounding);
    segments_clear(&watch->segments);
    free(watch->emptyings.items);
    *watch = (struct mechanism_watch){0};
    return findings;
}
