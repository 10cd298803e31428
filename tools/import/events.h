/* Turns one device of a snapshot into the events that the shim would have recorded. PyTorch keeps
 * only the latest entries of its history, so what was live before the first is worked out from the
 * frees that have no allocation, and from the final blocks that have none. One thread at a time. */
#pragma once

#include "tools/import/allocator.h"

struct device_events;

/* The snapshot must be within the limits of pages.h, and outlive the result. */
struct device_events *device_events_new(struct snapshot *snapshot, int device);
void device_events_free(struct device_events *events);

/* First the segments and tensors from before the history. Returns the bytes of those tensors. */
uint64_t device_events_begin(struct device_events *events, event_sink *sink, void *context);

/* The entry that device_events_step takes next; NULL after the last. */
const struct history_entry *device_events_peek(const struct device_events *events);
void device_events_step(struct device_events *events);

/* Last whatever it takes to reach the final state. Returns whether the history added up, as it does
 * unless `skip_actions` left allocations or frees out. */
bool device_events_end(struct device_events *events);
