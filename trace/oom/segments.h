/* Measures fragmentation in PyTorch's segments, by placing the live tensors in them: a segment goes
 * back to the driver only when it is wholly free. Private pools are left out, and expandable
 * segments from the sums. Keeps no state. */
#pragma once

#include "trace/ledger/ledger.h"

struct segment_usage {
    uint64_t empty_bytes;      /* in segments with no tensor */
    uint64_t fragmented_bytes; /* free, in segments with one */
};

/* Shares each segment's free bytes equally among its tensors, and adds them to
 * `fragmented_by_site`, which has an entry for each of the ledger's sites. A tensor in an
 * expandable segment gets an estimate. All zero if the host is out of memory. */
struct segment_usage segment_usage_of(const struct ledger *ledger, const struct account *account,
                                      uint64_t *fragmented_by_site);
