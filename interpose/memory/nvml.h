/* The driver's own figures, as nvidia-smi shows them, to set beside our accounts. They come from
 * NVML, which ships with the driver, and are read only while tracing. Call with no lock held unless
 * noted. */
#pragma once

#include "interpose/core/context.h"

struct usage {
    uint64_t process_bytes; /* 0 if unknown */
    uint64_t free_bytes;    /* of the device; 0 if unknown */
};

struct usage usage_read(int device);

void usage_record(int device);

/* The same, but rarely enough to cost nothing. `device` may be CURRENT_DEVICE or NO_DEVICE. */
void usage_record_if_due(int device);

/* Under the lock: the bytes of the device that we can name. */
uint64_t usage_accounted_bytes(int device);

/* Under the lock: charges a context with the `size` of an EVENT_CONTEXT or EVENT_CODE, and records
 * it. That size may be a fall in the device's free memory, to which other processes may have added,
 * so it is first cut to what this process has that is still unnamed. */
void usage_charge(struct context *context, struct event *event, const struct usage *usage);
