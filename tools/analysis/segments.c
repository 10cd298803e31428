#include "tools/analysis/segments.h"

#include <search.h>
#include <stdlib.h>

#include "tools/import/import.h"

struct segment {
    uint64_t addr, size;
    uint64_t tensors;
    uint32_t kind;
    bool is_extra;
};

/* Two that overlap are equal. */
static int by_address(const void *left, const void *right)
{
    const struct segment *a = left, *b = right;
    return a->addr < b->addr ? -(b->addr - a->addr >= a->size) : a->addr - b->addr >= b->size;
}

static struct segment *overlapping(const struct segments *segments, uint64_t addr, uint64_t size)
{
    struct segment **node =
        tfind(&(struct segment){.addr = addr, .size = size}, &segments->by_address, by_address);
    return node ? *node : NULL;
}

static void drop(struct segments *segments, struct segment *segment)
{
    segments->extra.bytes -= segment->is_extra ? segment->size : 0;
    segments->extra.count -= segment->is_extra;
    segments->empty_counts.items[segment->kind] -= segment->tensors == 0;
    tdelete(segment, &segments->by_address, by_address);
    free(segment);
}

/* A call is as catalog_is_same_call has it. */
static uint32_t kind_of(struct segments *segments, const struct catalog *catalog,
                        const struct event *event)
{
    uint64_t python = catalog_stack(catalog, event->stack)->python;
    uint64_t call = python ? python << 32 : event->stack;
    uint64_t key = hash_word(hash_word(hash_word(HASH_SEED, call), event->size), event->device);
    if (!segments->kinds.slot_words)
        segments->kinds = ADDR_MAP_OF(uint32_t);
    uint32_t *kind = must(addr_map_put(&segments->kinds, key >> 1)); /* never ADDR_MAP_NO_KEY */
    if (segments->kinds.count > segments->empty_counts.count) {
        *kind = segments->empty_counts.count;
        (void)ARRAY_PUSH(&segments->empty_counts);
    }
    return *kind;
}

void segments_add(struct segments *segments, const struct trace *trace, const struct event *event)
{
    if (event->size == 0)
        return;
    for (struct segment *stale; (stale = overlapping(segments, event->addr, event->size));)
        drop(segments, stale);
    uint32_t kind = kind_of(segments, &trace->catalog, event);
    bool is_extra = segments->empty_counts.items[kind]++ > 0 && !precedes_history(trace);
    struct segment *segment = must_calloc(1, sizeof *segment);
    *segment = (struct segment){event->addr, event->size, .kind = kind, .is_extra = is_extra};
    must(tsearch(segment, &segments->by_address, by_address));
    if (is_extra)
        amount_add(&segments->extra, (struct amount){event->size, 1});
}

void segments_remove(struct segments *segments, uint64_t addr)
{
    struct segment *segment = overlapping(segments, addr, 1);
    if (segment)
        drop(segments, segment);
}

void segments_count_tensor(struct segments *segments, uint64_t addr, bool was_allocated)
{
    struct segment *segment = overlapping(segments, addr, 1);
    if (!segment)
        return;
    uint64_t *empty_count = &segments->empty_counts.items[segment->kind];
    if (was_allocated)
        *empty_count -= segment->tensors++ == 0;
    else if (segment->tensors)
        *empty_count += --segment->tensors == 0;
}

void segments_clear(struct segments *segments)
{
    tdestroy(segments->by_address, free);
    addr_map_clear(&segments->kinds);
    free(segments->empty_counts.items);
    *segments = (struct segments){0};
}
