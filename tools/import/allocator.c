#include "tools/import/allocator.h"

enum { DRIVER_SLACK_BYTES = 20 * MIB }; /* a request may fail with this much more reported free */

struct range *range_at(struct allocator *allocator, enum range_kind kind, uint64_t addr)
{
    return must(addr_map_put(&allocator->ranges[kind], addr));
}

static void emit(const struct allocator *allocator, struct event event, enum event_kind kind)
{
    event.kind = kind;
    event.device = (int16_t)(allocator->index == PINNED_INDEX ? NO_DEVICE : allocator->index);
    event.memory = allocator->index == PINNED_INDEX ? MEMORY_PINNED : MEMORY_DEVICE;
    if (allocator->sink)
        allocator->sink(allocator->context, &event);
}

void allocator_announce(const struct allocator *allocator, enum range_kind kind, struct event made)
{
    made.block = kind == TENSOR ? allocator->reserved_bytes : made.size;
    if (kind != TENSOR)
        emit(allocator, (struct event){.addr = made.addr, .size = made.size, .via = made.via},
             EVENT_ACQUIRE);
    emit(allocator, made, kind == TENSOR ? EVENT_TENSOR_ALLOC : EVENT_ALLOC);
}

static void count(struct allocator *allocator, enum range_kind kind, struct range *range, int sign)
{
    uint64_t bytes = sign * range->made.size;
    range->is_live = sign > 0;
    *(kind == TENSOR ? &allocator->allocated_bytes : &allocator->reserved_bytes) += bytes;
    allocator->stackless_bytes += kind == TENSOR && !range->made.stack ? bytes : 0;
}

void allocator_release(struct allocator *allocator, enum range_kind kind, struct range *range,
                       uint32_t traceback)
{
    allocator->adds_up &= range->is_live;
    if (!range->is_live)
        return;
    count(allocator, kind, range, -1);
    struct event freed = {.kind = EVENT_TENSOR_FREE,
                          .addr = range->made.addr,
                          .size = range->made.size,
                          .stream = range->made.stream,
                          .via = range->made.via};
    stacks_describe(&allocator->snapshot->stacks, &allocator->threads, traceback, &freed);
    freed.block = kind == TENSOR ? allocator->reserved_bytes : 0;
    emit(allocator, freed, kind == TENSOR ? EVENT_TENSOR_FREE : EVENT_FREE);
    if (kind != TENSOR)
        emit(allocator, freed, EVENT_RELEASE);
    if (kind == SEGMENT)
        boundary_remove(&allocator->boundaries.segment_ends, freed.addr + freed.size);
}

/* Whether a final segment of a private pool is there already. Older histories don't name pools. */
static bool in_private_segment(struct allocator *allocator, uint64_t addr)
{
    const struct final_range *all = allocator->device->segments.items;
    size_t next = PARTITION_POINT(i, allocator->device->segments.count, all[i].addr <= addr);
    const struct final_range *segment = next ? &all[next - 1] : NULL;
    if (!segment || !segment->in_private_pool || addr - segment->addr >= segment->size)
        return false;
    const struct range *range = addr_map_get(&allocator->ranges[SEGMENT], segment->addr);
    return !range || range->last_alloc <= allocator->position;
}

static uint64_t block_size(struct allocator *allocator, uint64_t addr, uint64_t requested_bytes)
{
    uint64_t bytes = rounded_request(&allocator->snapshot->settings, requested_bytes);
    bool is_never_split =
        allocator->index == PINNED_INDEX || bytes >= allocator->snapshot->settings.max_split_bytes;
    const struct range *segment =
        is_never_split ? addr_map_get(&allocator->ranges[SEGMENT], addr) : NULL;
    if (segment && segment->is_live)
        return segment->made.size;
    struct page page = page_at(&allocator->cuts, addr);
    const struct range *mapped =
        page.size ? addr_map_get(&allocator->ranges[PAGE], page.addr) : NULL;
    return mapped && mapped->is_live ? bytes
                                     : bytes + unsplit_rest(&allocator->boundaries, addr, bytes);
}

/* The last allocation at an address is the final block there, which knows its size and stack. */
void allocator_allocate(struct allocator *allocator, enum range_kind kind,
                        struct history_entry entry)
{
    struct range *range = range_at(allocator, kind, entry.addr);
    if (range->is_live) {
        allocator->adds_up = false;
        allocator_release(allocator, kind, range, 0);
    }
    bool is_final = range->final_bytes && range->last_alloc <= allocator->position;
    bool is_private = entry.in_private_pool || in_private_segment(allocator, entry.addr);
    range->made = (struct event){
        .addr = entry.addr,
        .size = kind != TENSOR ? entry.size
                : is_final     ? range->final_bytes
                               : block_size(allocator, entry.addr, entry.size),
        .stream = entry.stream,
        .scope = entry.scope,
        .via = kind == PAGE ? VIA_VMM : VIA_MALLOC,
        .flags = (kind == TENSOR ? 0 : FLAG_FRAMEWORK) | (is_private ? FLAG_CAPTURE : 0),
    };
    if (allocator->index != PINNED_INDEX)
        range->made.rounding =
            min_u64(minus_or_zero(range->made.size, entry.size), MAX_ROUNDING_BYTES);
    stacks_describe(&allocator->snapshot->stacks, &allocator->threads,
                    entry.traceback || !is_final ? entry.traceback : range->final_traceback,
                    &range->made);
    if (kind == SEGMENT)
        boundary_add(&allocator->boundaries.segment_ends, entry.addr + entry.size);
    else if (kind == TENSOR && range->made.size > TORCH_LARGEST_SMALL)
        boundary_add(&allocator->boundaries.block_starts, entry.addr);
    count(allocator, kind, range, 1);
    allocator_announce(allocator, kind, range->made);
}

/* PyTorch records only that it gave up. If the device had no room for a segment, the driver refused
 * one first; if it had, the cause is PyTorch's own memory fraction. */
void allocator_fail(struct allocator *allocator, const struct history_entry *entry)
{
    struct event failure = {.size = min_u64(entry->size, MAX_EVENT_BYTES),
                            .block = entry->addr,
                            .stream = entry->stream,
                            .scope = entry->scope};
    stacks_describe(&allocator->snapshot->stacks, &allocator->threads, entry->traceback, &failure);
    struct event refusal = failure;
    refusal.size = torch_segment_bytes(failure.size);
    refusal.owner = OWNER_TORCH;
    refusal.flags |= FLAG_FRAMEWORK;
    if (refusal.block < refusal.size + DRIVER_SLACK_BYTES)
        emit(allocator, refusal, EVENT_OOM);
    failure.flags |= FLAG_TENSOR;
    emit(allocator, failure, EVENT_OOM);
}

void allocator_reset(struct allocator *allocator)
{
    for (enum range_kind kind = 0; kind < RANGE_KINDS; kind++) {
        size_t cursor = 0;
        for (struct range *range; (range = addr_map_next(&allocator->ranges[kind], &cursor));)
            range->is_live = false;
    }
    addr_map_clear(&allocator->boundaries.block_starts);
    addr_map_clear(&allocator->boundaries.segment_ends);
    allocator->threads = (struct thread_state){0};
    allocator->position = 0;
    allocator->reserved_bytes = allocator->allocated_bytes = allocator->stackless_bytes = 0;
    allocator->adds_up = true;
}
