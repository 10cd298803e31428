/* Places an account's live tensors in PyTorch's segments, to see what the free bytes around them
 * are good for: a segment goes back to the driver only when it is wholly free. Segments made during
 * a capture are left out, and so, from the survey's sums, are expandable ones. */
#pragma once

#include "trace/ledger.h"

struct segment_survey {
    uint64_t empty_bytes;      /* in segments with no tensor */
    uint64_t fragmented_bytes; /* free, in segments with one */
};

/* Shares each segment's free bytes equally among its tensors, and adds them to
 * `fragmented_by_site`, which has an entry for each of the ledger's sites. A tensor in an
 * expandable segment gets an estimate. All zero if the host is out of memory. */
struct segment_survey survey_segments(const struct ledger *ledger, const struct account *account,
                                      uint64_t *fragmented_by_site);
