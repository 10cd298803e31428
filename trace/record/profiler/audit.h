/* MEMPOOL_AUDIT: matches CUPTI's allocation records with the shim's own events. Either may come
 * first, so a record counts as missed only after a grace period. One thread at a time. */
#pragma once

#include <stdbool.h>

#include "base/addr_map.h"
#include "base/units.h"
#include "trace/event.h"

/* Longer than from the driver's return to the shim's event, even on a loaded machine. */
#define AUDIT_GRACE_NS (2 * NS_PER_S)

struct audit {
    uint64_t checked; /* CUPTI records so far */

    /* Private. */
    struct addr_map unpaired; /* of our events that CUPTI hasn't reported yet, by address */
    uint64_t unpaired_arrays;
    struct event *waiting; /* unmatched CUPTI records: a queue from `first` up to `count` */
    size_t first, count, capacity;
};

struct audit audit_begin(void);
void audit_clear(struct audit *audit);

/* Takes any of the shim's events, or a CUPTI record as an EVENT_MISSED. */
void audit_observe(struct audit *audit, const struct event *event);

/* The next CUPTI record from before `before_ns` that no event matches. */
bool audit_next_missed(struct audit *audit, uint64_t before_ns, struct event *missed);
