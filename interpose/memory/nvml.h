/* Reads a device's memory usage from NVML, as nvidia-smi does, to compare with what we traced. Only
 * while tracing. Any thread may call, with no lock held unless noted. */
#pragma once

#include "interpose/core/state/context.h"

struct usage {
    uint64_t process_bytes; /* 0 if unknown */
    uint64_t free_bytes;    /* of the device; 0 if unknown */
    /* The device's accounts before the reading. Other threads may change them meanwhile. */
    uint64_t held_bytes, driver_bytes, settled_bytes;
};

struct nvml_memory;
struct nvml_process;
struct nvml {
    int (*device_by_uuid)(const char *uuid, void **device);
    int (*memory)(void *device, struct nvml_memory *memory);
    int (*processes)(void *device, unsigned *count, struct nvml_process *processes);
};

/* These two work with the trace off too. The first calls the dynamic loader once. The second takes
 * no lock and makes no CUDA call; `has_context` says that NVML must list this process. */
bool nvml_load(struct nvml *nvml);
struct usage usage_query(const struct nvml *nvml, int device, bool has_context);

struct usage usage_read(int device);
void usage_record(int device);

/* The same, but rarely enough to cost nothing. `device` may be CURRENT_DEVICE or NO_DEVICE. */
void usage_record_if_due(int device);

/* Under the lock: held memory plus the driver's own that we have measured. */
uint64_t usage_accounted_bytes(int device);

/* Under the lock: caps a drop in the device's free memory, which other threads or processes may
 * have caused, at the bytes of this process that no block can explain. */
uint64_t usage_cap(int device, uint64_t bytes, const struct usage *usage);

/* Caps a large drop by one more reading, if the driver has pools. One thread's request may grow a
 * pool and another's synchronise shrink it with no poll between, and a single reading could take
 * that peak for the driver's own memory. */
uint64_t usage_confirm(int device, uint64_t bytes);

/* Under the lock: records a reading as an EVENT_USAGE, unless it is empty. If blocks came or went
 * during it, it gives only a lower bound, which is recorded if it raises the remainder. Readings
 * that stay below our own totals take the difference off the charges. */
void usage_put(int device, const struct usage *usage);
