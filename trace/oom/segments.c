#include "trace/oom/segments.h"

#include <stdlib.h>

#include "base/array.h"
#include "base/units.h"

enum { SMALL_TENSOR_BYTES = MIB }; /* PyTorch's kSmallSize */

struct segment {
    uint64_t addr, size;
    uint64_t free_bytes;
    uint64_t tensors;
};

struct segments {
    struct segment *items; /* by address */
    size_t count;
};

static int by_address(const void *a, const void *b)
{
    const struct segment *x = a, *y = b;
    return SMALLER_FIRST(x->addr, y->addr);
}

static int against_segment(const void *addr, const void *element)
{
    const struct segment *segment = element;
    uint64_t at = *(const uint64_t *)addr;
    return at < segment->addr ? -1 : at - segment->addr >= segment->size;
}

static struct segment *segment_at(struct segments segments, uint64_t addr)
{
    return bsearch(&addr, segments.items, segments.count, sizeof *segments.items, against_segment);
}

/* Counts them, and fills `items` unless it is NULL. */
static size_t list_segments(const struct ledger *ledger, const struct account *account,
                            struct segment *items)
{
    size_t count = 0, cursor = 0;
    for (struct live_block block; account_next_block(account, LEVEL_LIVE, &cursor, &block);) {
        const struct site *site = &ledger->sites[block.site];
        if (site_counts_in(site, LEVEL_USED) || site->via != VIA_MALLOC ||
            site->flags & FLAG_CAPTURE)
            continue;
        if (items)
            items[count] = (struct segment){block.addr, block.size, .free_bytes = block.size};
        count++;
    }
    return count;
}

static void place_tensors(struct segments segments, const struct account *account)
{
    size_t cursor = 0;
    for (struct live_block tensor; account_next_block(account, LEVEL_TENSOR, &cursor, &tensor);) {
        struct segment *segment = segment_at(segments, tensor.addr);
        if (segment) {
            segment->free_bytes = minus_or_zero(segment->free_bytes, tensor.size);
            segment->tensors++;
        }
    }
}

static void share_free_bytes(struct segments segments, const struct account *account,
                             uint64_t *fragmented_by_site)
{
    size_t cursor = 0;
    for (struct live_block tensor; account_next_block(account, LEVEL_TENSOR, &cursor, &tensor);) {
        const struct segment *segment = segment_at(segments, tensor.addr);
        if (segment)
            fragmented_by_site[tensor.site] += segment->free_bytes / segment->tensors;
    }
}

/* An expandable segment is made of cuMemCreate pages, which the trace knows by handle alone. */
struct pages {
    uint64_t small_size, large_size; /* small tensors have segments of their own */
    uint64_t bytes;
};

static struct pages measure_pages(const struct ledger *ledger, const struct account *account)
{
    struct pages pages = {.small_size = UINT64_MAX};
    size_t cursor = 0;
    for (struct live_block block; account_next_block(account, LEVEL_LIVE, &cursor, &block);) {
        const struct site *site = &ledger->sites[block.site];
        if (site_counts_in(site, LEVEL_USED) || site->via != VIA_VMM || site->flags & FLAG_CAPTURE)
            continue;
        pages.small_size = min_u64(pages.small_size, block.size);
        pages.large_size = max_u64(pages.large_size, block.size);
        pages.bytes += block.size;
    }
    return pages;
}

/* Counts those in no segment, and fills `items` unless it is NULL. */
static size_t list_paged_tensors(const struct ledger *ledger, const struct account *account,
                                 struct segments segments, struct live_block *items)
{
    size_t count = 0, cursor = 0;
    for (struct live_block tensor; account_next_block(account, LEVEL_TENSOR, &cursor, &tensor);) {
        if (segment_at(segments, tensor.addr) || ledger->sites[tensor.site].flags & FLAG_CAPTURE)
            continue;
        if (items)
            items[count] = tensor;
        count++;
    }
    return count;
}

static int by_block_address(const void *a, const void *b)
{
    const struct live_block *x = a, *y = b;
    return SMALLER_FIRST(x->addr, y->addr);
}

/* A free range smaller than a page stays mapped. Of a larger one only the ends do, which come to a
 * page on average. */
static uint64_t trapped_beside(const struct live_block *tensors, size_t count, size_t i,
                               struct pages pages)
{
    uint64_t page = tensors[i].size <= SMALL_TENSOR_BYTES ? pages.small_size : pages.large_size;
    uint64_t before =
        i > 0 ? minus_or_zero(tensors[i].addr, tensors[i - 1].addr + tensors[i - 1].size) : page;
    uint64_t after = i + 1 < count
                         ? minus_or_zero(tensors[i + 1].addr, tensors[i].addr + tensors[i].size)
                         : page;
    return min_u64(before, page) / 2 + min_u64(after, page) / 2;
}

/* The estimates are scaled down where they add up to more than is free. */
static void share_free_pages(const struct ledger *ledger, const struct account *account,
                             struct segments segments, uint64_t *fragmented_by_site)
{
    struct pages pages = measure_pages(ledger, account);
    size_t count = pages.bytes ? list_paged_tensors(ledger, account, segments, NULL) : 0;
    struct live_block *tensors = count ? calloc(count, sizeof *tensors) : NULL;
    if (!tensors)
        return;
    list_paged_tensors(ledger, account, segments, tensors);
    qsort(tensors, count, sizeof *tensors, by_block_address);

    uint64_t estimated_bytes = 0, free_bytes = pages.bytes;
    for (size_t i = 0; i < count; i++) {
        estimated_bytes += trapped_beside(tensors, count, i, pages);
        free_bytes = minus_or_zero(free_bytes, tensors[i].size);
    }
    for (size_t i = 0; i < count && free_bytes > 0; i++)
        fragmented_by_site[tensors[i].site] +=
            (unsigned __int128)trapped_beside(tensors, count, i, pages) * free_bytes /
            max_u64(estimated_bytes, free_bytes);
    free(tensors);
}

struct segment_usage segment_usage_of(const struct ledger *ledger, const struct account *account,
                                      uint64_t *fragmented_by_site)
{
    struct segment_usage usage = {0};
    struct segments segments = {.count = list_segments(ledger, account, NULL)};
    segments.items = calloc(segments.count + 1, sizeof *segments.items);
    if (!segments.items)
        return usage;
    list_segments(ledger, account, segments.items);
    qsort(segments.items, segments.count, sizeof *segments.items, by_address);

    place_tensors(segments, account);
    share_free_bytes(segments, account, fragmented_by_site);
    share_free_pages(ledger, account, segments, fragmented_by_site);
    for (const struct segment *at = segments.items; at < segments.items + segments.count; at++)
        *(at->tensors ? &usage.fragmented_bytes : &usage.empty_bytes) += at->free_bytes;
    free(segments.items);
    return usage;
}
