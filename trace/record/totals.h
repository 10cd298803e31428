/* A copy of the ledger's totals, for mempool_totals. The writer thread publishes; any may read. */
#pragma once

#include "trace/ledger/ledger.h"

enum { ALL_DEVICES = -2 }; /* bytes add up; peaks are the largest */

struct totals {
    uint64_t bytes[LEVELS];
    uint64_t peak_bytes[LEVELS];
};

/* Starts zeroed. */
struct published_totals {
    struct {
        _Atomic uint64_t bytes, peak_bytes;
    } of[MEMORY_KINDS][MAX_DEVICES + 1][LEVELS];
};

void totals_publish(struct published_totals *published, const struct ledger *ledger);
struct totals totals_read(const struct published_totals *published, int device,
                          enum memory_kind memory);
