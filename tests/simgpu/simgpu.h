/* What the simulated driver offers beyond the driver API. A program that also runs on the real
 * driver looks these up with dlsym. Any thread may call. A `call` is a name without its suffixes,
 * such as "cuMemAlloc". */
#pragma once

#include <cuda.h>
#include <stdint.h>

/* How often `call` was made, or all calls together for NULL. */
uint64_t simgpu_calls(const char *call);

/* After `skip` more good calls, the next `times` return `status` and do nothing. */
void simgpu_fail(const char *call, uint64_t skip, uint64_t times, int status);

/* Runs `run` at the start of each `call`, on its thread and with no lock held; NULL ends that. */
void simgpu_before(const char *call, void (*run)(void));

/* The same for NVML's reading of what the process uses. */
void simgpu_before_reading(void (*run)(void));

/* One call in `one_in` on this thread fails and does nothing; 0 ends that. Calls that take memory
 * return "out of memory", the others "unknown error". */
void simgpu_fail_randomly(uint64_t seed, uint32_t one_in);

/* How many calls have been made to fail on this thread. */
uint64_t simgpu_failures(void);

/* What this process takes from a device, or of pinned memory for SIMGPU_HOST. */
#define SIMGPU_HOST (-1)
uint64_t simgpu_used_bytes(int device);

/* For a stand-in for CUPTI: `watch` gets each new allocation, with the driver's lock held. */
void simgpu_watch_allocations(void (*watch)(CUmemorytype type, uint64_t addr, uint64_t size));
