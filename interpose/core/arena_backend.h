/* The arena's backend: the driver's virtual memory calls (cuMemCreate, cuMemMap, cuMemUnmap). Under
 * the shim's lock, which only arena_drain drops: mapping and unmapping don't wait for the device.
 */
#pragma once

#include "interpose/core/context_events.h"

/* What one context's arena has from the driver. Mappings belong to the device, not the context, so
 * they are undone by hand when it dies. */
struct arena_memory {
    uint64_t addr, bytes;                   /* the reserved range; empty until the first block */
    struct addr_map chunks;                 /* of uint64_t: the size, by address */
    uint64_t stray_addr, stray_bytes;       /* a mapping that failed halfway and isn't undone yet */
    CUmemAllocationHandleType handle_types; /* none if its chunks can't be exported for IPC */

    /* See arena_events.c. */
    struct addr_map events; /* for context_events.h */
    uint64_t recorded_epoch;
    uint64_t finished_epoch;
};

/* Gives the context its `arena`. False, after one line, if the driver or the device can't. */
bool arena_open(struct context *context);
void arena_teardown(struct context *context);

/* Opens mapped memory to a device, or to all that can reach the owner's memory. */
CUresult arena_allow(int device, uint64_t addr, uint64_t size, bool writable);
CUresult arena_allow_in_reach(const struct context *owner, uint64_t addr, uint64_t size,
                              bool writable);

/* Opens the owner's chunks to a device that has just been given peer access. */
CUresult arena_share(const struct context *owner, int device);

/* The rows of struct pool_backend; `user` is a struct source. */
int arena_reserve(void *user, uint64_t size, uint64_t *addr);
int arena_map(void *user, uint64_t addr, uint64_t size);
int arena_unmap(void *user, uint64_t addr, uint64_t size);
uint64_t arena_finished(void *user, uint64_t epoch);
int arena_drain(void *user);
