#include "tools/import/pages.h"

#include "base/units.h"

enum { PAGE_BYTES = 20 * MIB }; /* PyTorch's default; it maps small pages one at a time */

static int by_value(const void *a, const void *b)
{
    return SMALLER_FIRST(*(const uint64_t *)a, *(const uint64_t *)b);
}

static size_t cuts_up_to(const page_cuts *cuts, uint64_t addr)
{
    return PARTITION_POINT(i, cuts->count, cuts->items[i] <= addr);
}

static int by_address(const void *a, const void *b)
{
    return SMALLER_FIRST(((const struct page *)a)->addr, ((const struct page *)b)->addr);
}

struct page_counts page_cuts_find(page_cuts *cuts, const struct device_snapshot *device)
{
    ARRAY_OF(struct page) ranges = {0};
    FOR_EACH (segment, &device->segments)
        if (segment->is_expandable)
            *ARRAY_PUSH(&ranges) = (struct page){segment->addr, segment->size};
    FOR_EACH (entry, &device->history)
        if (entry->action == ACTION_SEGMENT_MAP || entry->action == ACTION_SEGMENT_UNMAP)
            *ARRAY_PUSH(&ranges) = (struct page){entry->addr, entry->size};
    *cuts = (page_cuts){0};
    FOR_EACH (range, &ranges) {
        *ARRAY_PUSH(cuts) = range->addr;
        *ARRAY_PUSH(cuts) = range->addr + range->size;
    }
    ARRAY_SORT(cuts, by_value);
    size_t distinct = 0;
    FOR_EACH (cut, cuts)
        if (!distinct || *cut != cuts->items[distinct - 1])
            cuts->items[distinct++] = *cut;
    cuts->count = distinct;

    struct page_counts counts = {0};
    uint64_t reached = 0;
    ARRAY_SORT(&ranges, by_address);
    FOR_EACH (range, &ranges) {
        uint64_t end = range->addr + range->size;
        counts.pages += max_u64(range->size / PAGE_BYTES,
                                cuts_up_to(cuts, end) - cuts_up_to(cuts, range->addr));
        counts.spanned_bytes += minus_or_zero(end, max_u64(reached, range->addr));
        reached = max_u64(reached, end);
    }
    free(ranges.items);
    return counts;
}

struct page page_at(const page_cuts *cuts, uint64_t addr)
{
    size_t next = cuts_up_to(cuts, addr);
    if (next == 0 || next == cuts->count)
        return (struct page){0};
    addr -= (addr - cuts->items[next - 1]) % PAGE_BYTES;
    return (struct page){addr, min_u64(PAGE_BYTES, cuts->items[next] - addr)};
}
