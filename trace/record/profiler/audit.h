/* Pairs the allocations that CUPTI sighted with the events that we recorded. Either may come first,
 * so a sighting waits a while before it counts as missed. One thread at a time. */
#pragma once

#include <stdbool.h>

#include "base/addr_map.h"
#include "base/units.h"
#include "trace/event.h"

/* Longer than a thread takes from the driver's return to its event, even on a crowded machine. */
#define AUDIT_GRACE_NS (2 * NS_PER_S)

struct audit {
    uint64_t checked; /* sightings so far */

    /* Private. */
    struct addr_map unpaired; /* of our events that CUPTI hasn't reported yet, by address */
    uint64_t unpaired_arrays;
    struct event *waiting; /* a queue of sightings, from `first` up to `count` */
    size_t first, count, capacity;
};

struct audit audit_begin(void);
void audit_clear(struct audit *audit);

/* Takes any event of ours, or a sighting as an EVENT_MISSED. */
void audit_observe(struct audit *audit, const struct event *event);

/* The next sighting from before `before_ns` that no event accounts for. */
bool audit_next_missed(struct audit *audit, uint64_t before_ns, struct event *missed);
