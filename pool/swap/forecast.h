/* Chooses the next batch of evictions and prefetches from the predicted memory use of the coming
 * step. While that exceeds the device's capacity, it evicts pages that are idle across the peak,
 * furthest next use first (Belady's rule). It prefetches in order of next use, as soon as a page
 * fits until then. Private to pool/swap/; only in PHASE_PREDICTING. */
#pragma once

#include "pool/swap/state.h"

enum { MAX_BATCH_PAGES = 64 };

struct batch {
    struct page *pages[MAX_BATCH_PAGES];
    unsigned count;
};

struct forecast {
    int64_t excess_bytes[PATTERN_SLICES]; /* over the capacity, by slices from now */
    unsigned batch_pages;                 /* the most to choose */
    unsigned lead_slices;                 /* the slices that a batch takes */
    struct batch to[LOCATIONS];
};

/* Updates the pages' usage, given that the work before `completed` has finished. Chooses none. */
void forecast_begin(struct swap *swap, struct forecast *forecast, struct work_point completed);
void forecast_choose_evictions(const struct swap *swap, struct forecast *forecast);
void forecast_choose_prefetches(const struct swap *swap, struct forecast *forecast);

/* Whether the link is too slow to prefetch some page nearly in time. */
bool forecast_prefetches_are_late(const struct swap *swap, const struct forecast *forecast);
