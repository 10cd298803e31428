/* Cuts the mapped ranges of expandable segments into pages. A snapshot maps, unmaps and lists
 * ranges that overlap in any way, while a trace frees each block whole. No state beyond the
 * struct. */
#pragma once

#include "tools/import/snapshot.h"

/* Every address at which a range begins or ends, in order. The owner frees `items`. */
typedef ARRAY_OF(uint64_t) page_cuts;

enum { MAX_PAGES = 1 << 24 }; /* mapped, unmapped and listed, on one device */

/* False if the ranges come to more than MAX_PAGES. */
bool page_cuts_find(page_cuts *cuts, const struct device_snapshot *device);

struct page {
    uint64_t addr, size; /* the size is 0 outside all ranges' span */
};

struct page page_at(const page_cuts *cuts, uint64_t addr);
