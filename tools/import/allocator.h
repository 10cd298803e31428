/* PyTorch's allocator on one device, as a snapshot's history moves it. Each change gives the events
 * that the shim would have recorded. For events.c. One thread at a time. */
#pragma once

#include "tools/import/block_sizes.h"
#include "tools/import/pages.h"

typedef void event_sink(void *context, struct event *event); /* which sets its time */

/* The three kinds of range have addresses of their own. A page is one of an expandable segment. */
enum range_kind { SEGMENT, PAGE, TENSOR, RANGE_KINDS };

/* What is known of an address. */
struct range {
    struct event made;
    uint64_t final_bytes; /* 0 unless it is in the final state */
    uint32_t final_traceback;
    size_t last_alloc; /* its position in the history, from 1; or 0 */
    bool was_seen, is_live;
};

struct allocator {
    struct snapshot *snapshot;
    struct device_snapshot *device; /* its segments are in order of address */
    int index;
    page_cuts cuts;
    struct addr_map ranges[RANGE_KINDS];
    struct boundaries boundaries;
    struct thread_state threads;
    size_t position; /* entries taken */
    uint64_t reserved_bytes, allocated_bytes, stackless_bytes;
    bool adds_up;     /* nothing was freed twice, or allocated on top of itself */
    event_sink *sink; /* NULL while nothing is to be recorded */
    void *context;
};

/* Zeroed if the address is new. Good until the next new one. */
struct range *range_at(struct allocator *allocator, enum range_kind kind, uint64_t addr);

void allocator_allocate(struct allocator *allocator, enum range_kind kind,
                        struct history_entry entry);
void allocator_release(struct allocator *allocator, enum range_kind kind, struct range *range,
                       uint32_t traceback);
void allocator_fail(struct allocator *allocator, const struct history_entry *entry);

/* Gives the events of a range that was made while there was no sink. */
void allocator_announce(const struct allocator *allocator, enum range_kind kind, struct event made);

/* Back to nothing live, before the first entry. Frees the boundaries. */
void allocator_reset(struct allocator *allocator);
