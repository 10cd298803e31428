/* Cuts the mapped ranges of expandable segments into pages. A snapshot maps, unmaps and lists
 * ranges that overlap in any way, while a trace frees each block whole. No state beyond the
 * struct. */
#pragma once

#include "tools/import/snapshot.h"

/* Every address at which a range begins or ends, in order. The owner frees `items`. */
typedef ARRAY_OF(uint64_t) page_cuts;

/* On all devices together. */
enum { MAX_PAGES = 1 << 24, MAX_SPANNED_TIB = 16 };

struct page_counts {
    uint64_t pages;         /* mapped, unmapped and listed; this bounds the time */
    uint64_t spanned_bytes; /* of distinct addresses; this bounds the memory */
};

struct page_counts page_cuts_find(page_cuts *cuts, const struct device_snapshot *device);

struct page {
    uint64_t addr, size; /* the size is 0 outside all ranges' span */
};

struct page page_at(const page_cuts *cuts, uint64_t addr);
