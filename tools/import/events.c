#include "tools/import/events.h"

struct device_events {
    struct allocator allocator;
    ARRAY_OF(struct history_entry) initial[RANGE_KINDS]; /* allocations from before the history */
    bool has_free_requests; /* `skip_actions` may leave only the completions */
};

typedef void range_fn(struct device_events *events, enum range_kind kind, bool is_made,
                      const struct history_entry *entry);

static void for_each_page(struct device_events *events, bool is_made, struct history_entry entry,
                          range_fn *visit)
{
    for (uint64_t end = entry.addr + entry.size; entry.addr < end; entry.addr += entry.size) {
        entry.size = page_at(&events->allocator.cuts, entry.addr).size;
        visit(events, PAGE, is_made, &entry);
    }
}

/* Visits each range that the entry makes or ends. */
static void for_each_range(struct device_events *events, const struct history_entry *entry,
                           range_fn *visit)
{
    enum action action = entry->action;
    if (action == ACTION_SEGMENT_MAP || action == ACTION_SEGMENT_UNMAP)
        for_each_page(events, action == ACTION_SEGMENT_MAP, *entry, visit);
    else if (action == ACTION_SEGMENT_ALLOC || action == ACTION_SEGMENT_FREE)
        visit(events, SEGMENT, action == ACTION_SEGMENT_ALLOC, entry);
    else if (action == ACTION_ALLOC ||
             action == (events->has_free_requests ? ACTION_FREE_REQUESTED : ACTION_FREE_COMPLETED))
        visit(events, TENSOR, action == ACTION_ALLOC, entry);
}

static void note_history(struct device_events *events, enum range_kind kind, bool is_made,
                         const struct history_entry *entry)
{
    struct range *range = range_at(&events->allocator, kind, entry->addr);
    if (is_made)
        range->last_alloc = events->allocator.position;
    if (!is_made && !range->was_seen)
        *ARRAY_PUSH(&events->initial[kind]) =
            (struct history_entry){.addr = entry->addr,
                                   .size = entry->size,
                                   .stream = entry->stream,
                                   .in_private_pool = entry->in_private_pool};
    range->was_seen = true;
}

static struct history_entry allocation_of(const struct final_range *range, enum action action)
{
    return (struct history_entry){.addr = range->addr,
                                  .size =
                                      range->requested_bytes ? range->requested_bytes : range->size,
                                  .stream = range->stream,
                                  .traceback = range->traceback,
                                  .action = action,
                                  .in_private_pool = range->in_private_pool};
}

static void note_final(struct device_events *events, enum range_kind kind, bool is_made,
                       const struct history_entry *entry)
{
    (void)is_made;
    struct range *range = range_at(&events->allocator, kind, entry->addr);
    if (!range->was_seen)
        *ARRAY_PUSH(&events->initial[kind]) = *entry;
    range->was_seen = true;
    range->final_bytes = entry->size;
    range->final_traceback = entry->traceback;
}

static void for_each_final_range(struct device_events *events, range_fn *visit)
{
    FOR_EACH (segment, &events->allocator.device->segments) {
        struct history_entry entry = allocation_of(
            segment, segment->is_expandable ? ACTION_SEGMENT_MAP : ACTION_SEGMENT_ALLOC);
        for_each_range(events, &entry, visit);
    }
    FOR_EACH (block, &events->allocator.device->blocks) {
        struct history_entry entry = allocation_of(block, ACTION_ALLOC);
        visit(events, TENSOR, true, &entry);
    }
}

static int segments_by_address(const void *a, const void *b)
{
    return SMALLER_FIRST(((const struct final_range *)a)->addr,
                         ((const struct final_range *)b)->addr);
}

/* A block's size depends on where the next begins. */
static int highest_first(const void *a, const void *b)
{
    return LARGER_FIRST(((const struct history_entry *)a)->addr,
                        ((const struct history_entry *)b)->addr);
}

static void survey(struct device_events *events)
{
    struct allocator *allocator = &events->allocator;
    ARRAY_SORT(&allocator->device->segments, segments_by_address);
    bool may_lack_requests = allocator->device->history.count > 1;
    FOR_EACH (entry, &allocator->device->history)
        may_lack_requests &= entry->action != ACTION_FREE_REQUESTED;
    events->has_free_requests = !may_lack_requests;
    FOR_EACH (entry, &allocator->device->history) {
        allocator->position++;
        for_each_range(events, entry, note_history);
    }
    for_each_final_range(events, note_final);
    FOR_EACH (block, &allocator->device->blocks)
        range_at(allocator, TENSOR, block->addr)->final_bytes = block->size;
    for (enum range_kind kind = 0; kind < RANGE_KINDS; kind++)
        ARRAY_SORT(&events->initial[kind], highest_first);
}

struct device_events *device_events_new(struct snapshot *snapshot, int device)
{
    struct device_events *events = must_calloc(1, sizeof *events);
    struct allocator *allocator = &events->allocator;
    *allocator = (struct allocator){snapshot, &snapshot->devices[device], device,
                                    .boundaries = NO_BOUNDARIES};
    for (enum range_kind kind = 0; kind < RANGE_KINDS; kind++)
        allocator->ranges[kind] = ADDR_MAP_OF(struct range);
    page_cuts_find(&allocator->cuts, allocator->device);
    survey(events);
    return events;
}

void device_events_free(struct device_events *events)
{
    allocator_reset(&events->allocator);
    for (enum range_kind kind = 0; kind < RANGE_KINDS; kind++) {
        addr_map_clear(&events->allocator.ranges[kind]);
        free(events->initial[kind].items);
    }
    free(events->allocator.cuts.items);
    free(events);
}

const struct history_entry *device_events_peek(const struct device_events *events)
{
    const struct allocator *allocator = &events->allocator;
    bool has_more = allocator->position < allocator->device->history.count;
    return has_more ? &allocator->device->history.items[allocator->position] : NULL;
}

static void apply(struct device_events *events, enum range_kind kind, bool is_made,
                  const struct history_entry *entry)
{
    struct allocator *allocator = &events->allocator;
    if (is_made)
        allocator_allocate(allocator, kind, *entry);
    else
        allocator_release(allocator, kind, range_at(allocator, kind, entry->addr),
                          entry->traceback);
}

void device_events_step(struct device_events *events)
{
    const struct history_entry *entry = device_events_peek(events);
    events->allocator.position++;
    for_each_range(events, entry, apply);
    if (entry->action == ACTION_FREE_COMPLETED)
        boundary_remove(&events->allocator.boundaries.block_starts, entry->addr);
    else if (entry->action == ACTION_OOM)
        allocator_fail(&events->allocator, entry);
}

static void rewind_history(struct device_events *events)
{
    allocator_reset(&events->allocator);
    for (enum range_kind kind = 0; kind < RANGE_KINDS; kind++)
        FOR_EACH (entry, &events->initial[kind])
            apply(events, kind, true, entry);
}

/* Where to start. A history that is cut within a step may reach its peak at once, in tensors whose
 * stacks were cut off, and a trace keeps the first of equal peaks. If the same peak comes again
 * with more of its stacks, this is the lowest point before that. Nothing else of note is skipped.
 */
static size_t first_entry_to_show(struct device_events *events)
{
    const struct allocator *allocator = &events->allocator;
    rewind_history(events);
    uint64_t peak = allocator->allocated_bytes, stackless = allocator->stackless_bytes, low = peak;
    size_t first = 0, low_at = 0;
    for (const struct history_entry *entry; stackless && (entry = device_events_peek(events));) {
        if (entry->action == ACTION_OOM || entry->action == ACTION_SEGMENT_FREE ||
            entry->action == ACTION_SEGMENT_UNMAP)
            break;
        device_events_step(events);
        uint64_t bytes = allocator->allocated_bytes;
        if (bytes < low) {
            low = bytes;
            low_at = allocator->position;
        } else if (bytes >= peak && entry->action == ACTION_ALLOC) {
            first = bytes > peak ? 0 : allocator->stackless_bytes < stackless ? low_at : first;
            peak = low = bytes;
            stackless = allocator->stackless_bytes;
        }
    }
    return first;
}

static int by_event_address(const void *a, const void *b)
{
    return SMALLER_FIRST(((const struct event *)a)->addr, ((const struct event *)b)->addr);
}

uint64_t device_events_begin(struct device_events *events, event_sink *sink, void *context)
{
    struct allocator *allocator = &events->allocator;
    size_t first = first_entry_to_show(events);
    for (rewind_history(events); allocator->position < first;)
        device_events_step(events);
    allocator->sink = sink;
    allocator->context = context;
    for (enum range_kind kind = 0; kind < RANGE_KINDS; kind++) {
        ARRAY_OF(struct event) live = {0};
        size_t cursor = 0;
        for (const struct range *range; (range = addr_map_next(&allocator->ranges[kind], &cursor));)
            if (range->is_live)
                *ARRAY_PUSH(&live) = range->made;
        ARRAY_SORT(&live, by_event_address);
        FOR_EACH (made, &live)
            allocator_announce(allocator, kind, *made);
        free(live.items);
    }
    return allocator->allocated_bytes;
}

static void make_if_missing(struct device_events *events, enum range_kind kind, bool is_made,
                            const struct history_entry *entry)
{
    if (range_at(&events->allocator, kind, entry->addr)->is_live)
        return;
    apply(events, kind, is_made, entry);
    events->allocator.adds_up = false;
}

bool device_events_end(struct device_events *events)
{
    struct allocator *allocator = &events->allocator;
    for (int kind = RANGE_KINDS; kind-- > 0;) {
        size_t cursor = 0;
        for (struct range *range; (range = addr_map_next(&allocator->ranges[kind], &cursor));) {
            if (range->is_live && range->made.size != range->final_bytes) {
                allocator_release(allocator, kind, range, 0);
                allocator->adds_up = false;
            }
        }
    }
    for_each_final_range(events, make_if_missing);
    return allocator->adds_up;
}
