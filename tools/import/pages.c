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

bool page_cuts_find(page_cuts *cuts, const struct device_snapshot *device)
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

    uint64_t pages = 0;
    FOR_EACH (range, &ranges)
        pages += max_u64(range->size / PAGE_BYTES, cuts_up_to(cuts, range->addr + range->size) -
                                                       cuts_up_to(cuts, range->addr));
    free(ranges.items);
    return pages <= MAX_PAGES;
}

struct page page_at(const page_cuts *cuts, uint64_t addr)
{
    size_t next = cuts_up_to(cuts, addr);
    if (next == 0 || next == cuts->count)
        return (struct page){0};
    addr -= (addr - cuts->items[next - 1]) % PAGE_BYTES;
    return (struct page){addr, min_u64(PAGE_BYTES, cuts->items[next] - addr)};
}
