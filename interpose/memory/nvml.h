/* Reads a device's memory usage from NVML, as nvidia-smi does, to compare with what we traced. Only
 * while tracing. Any thread may call, with no lock held unless noted. */
#pragma once

#include "interpose/core/state/context.h"

struct usage {
    uint64_t process_bytes; /* 0 if unknown */
    uint64_t free_bytes;    /* of the device; 0 if unknown */
};

struct usage usage_read(int device);
void usage_record(int device);

/* The same, but rarely enough to cost nothing. `device` may be CURRENT_DEVICE or NO_DEVICE. */
void usage_record_if_due(int device);

/* Under the lock: held memory plus the driver's own that we have measured. */
uint64_t usage_accounted_bytes(int device);

/* Under the lock: caps a drop in the device's free memory, which other processes may have caused,
 * at this process's unaccounted bytes. */
uint64_t usage_cap(int device, uint64_t bytes, const struct usage *usage);

/* Under the lock: records a reading as an EVENT_USAGE, unless it is empty. */
void usage_put(int device, const struct usage *usage);
