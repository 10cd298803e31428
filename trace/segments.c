#include "trace/segments.h"

#include <stdlib.h>

#include "base/units.h"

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
    return (x->addr > y->addr) - (x->addr < y->addr);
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
                             uint64_t *pinned_by_site)
{
    size_t cursor = 0;
    for (struct live_block tensor; account_next_block(account, LEVEL_TENSOR, &cursor, &tensor);) {
        const struct segment *segment = segment_at(segments, tensor.addr);
        if (segment)
            pinned_by_site[tensor.site] += segment->free_bytes / segment->tensors;
    }
}

struct segment_survey survey_segments(const struct ledger *ledger, const struct account *account,
                                      uint64_t *pinned_by_site)
{
    struct segment_survey survey = {0};
    struct segments segments = {.count = list_segments(ledger, account, NULL)};
    segments.items = segments.count ? calloc(segments.count, sizeof *segments.items) : NULL;
    if (!segments.items)
        return survey;
    list_segments(ledger, account, segments.items);
    qsort(segments.items, segments.count, sizeof *segments.items, by_address);

    place_tensors(segments, account);
    share_free_bytes(segments, account, pinned_by_site);
    for (const struct segment *at = segments.items; at < segments.items + segments.count; at++)
        *(at->tensors ? &survey.pinned_bytes : &survey.empty_bytes) += at->free_bytes;
    free(segments.items);
    return survey;
}
