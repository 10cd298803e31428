/* Follows PyTorch's segments, and which of them have no tensor. Each call takes time in the
 * logarithm of their number. One thread at a time. */
#pragma once

#include "tools/alloc.h"
#include "trace/read/reader.h"

/* Starts zeroed. */
struct segments {
    /* Those that were allocated while another of their size and call was empty. */
    struct amount extra;

    /* Private. */
    void *by_address;                /* a tsearch tree */
    struct addr_map kinds;           /* by device, size and call: an index in `empty_counts` */
    ARRAY_OF(uint64_t) empty_counts; /* of each kind's segments */
};

/* For the event that allocated it. Any that it overlaps are gone: the trace lacks their frees. */
void segments_add(struct segments *segments, const struct trace *trace, const struct event *event);

/* These two do nothing for an address that is in no segment. */
void segments_remove(struct segments *segments, uint64_t addr);
void segments_count_tensor(struct segments *segments, uint64_t addr, bool was_allocated);

/* Leaves it zeroed. */
void segments_clear(struct segments *segments);
