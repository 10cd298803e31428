/* The arena's backend: the driver's virtual memory calls (cuMemCreate, cuMemMap, cuMemUnmap). Under
 * the shim's lock unless noted. The backend's functions drop it where pool.h allows. */
#pragma once

#include "base/bitset.h"
#include "interpose/core/state/arena_ranges.h"
#include "interpose/core/state/context_events.h"

/* What one context's arena has from the driver. Mappings belong to the device, not the context, so
 * they are undone by hand when it dies. */
struct arena_memory {
    uint64_t addr, bytes;                   /* the reserved range; empty until the first block */
    struct addr_map chunks;                 /* of uint64_t: the size, by address */
    uint64_t leftover_addr, leftover_bytes; /* a mapping that failed halfway and isn't undone yet */
    CUmemAllocationProp properties;         /* of its chunks */
    struct bitset starts; /* where blocks start, or once did, in units of their alignment */

    /* Of void *: the contents of each chunk that a pause has unmapped, by its address. */
    struct addr_map host_copies;

    /* See arena_events.c. */
    struct addr_map events; /* for context_events.h */
    uint64_t recorded_epoch;
    uint64_t finished_epoch;
};

/* Gives the context its `arena`, if it has none yet. False if the driver or the device can't. */
bool arena_open(struct context *context);

/* Sends the context's later requests to `fine`. `need` completes "the arena needs ...". */
void arena_give_up(struct context *context, const char *need);

void arena_teardown(struct context *context);
void arena_unreserve(struct arena_memory *arena);

/* A context has been made on the device. cuMemcpy reaches another GPU's cuMemAlloc blocks without
 * peer access, so `auto` opens its chunks to every GPU that comes into use. */
void arenas_note_context(int device);

/* Gives back the free pages of the device's partly used chunks, and returns how many bytes that
 * was. Polls for running work to finish, for a bounded time. Drops the lock. Live blocks are
 * unmapped for a moment, so this is only for a call of the program's own that would fail. */
uint64_t arenas_defragment(int device);

/* Whether the device has finished the work that came before every deferred free. Doesn't wait. */
bool arena_frees_have_finished(const struct context *owner);

/* These bracket a driver call that may run without the lock, as context_unlock does. */
int arena_unlock(struct context *context);
void arena_relock(struct context *context, int held);

/* For a pause, which keeps the lock: the driver's part of mapping and unmapping a chunk. */
CUresult arena_map_chunk(const struct context *context, uint64_t addr, uint64_t size);
CUresult arena_unmap_chunk(uint64_t addr, uint64_t size);

/* Set once the program has asked for a second handle to an arena's physical memory. */
extern atomic_bool arenas_are_aliased;

/* Maps a handle and opens it to every device that may use it. */
CUresult arena_map_handle(struct context *context, uint64_t addr, uint64_t size,
                          CUmemGenericAllocationHandle handle);

/* Opens mapped memory to a device, or to all that can reach the owner's memory. */
CUresult arena_set_access(int device, uint64_t addr, uint64_t size, bool writable);
CUresult arena_set_access_for_all(const struct context *owner, uint64_t addr, uint64_t size,
                                  bool writable);

/* Opens the owner's chunks to a device that has just been given peer access. */
CUresult arena_share(const struct context *owner, int device);

/* The rows of struct pool_backend; `user` is a struct source. */
int arena_reserve(void *user, uint64_t size, uint64_t *addr);
int arena_map(void *user, uint64_t addr, uint64_t size);
int arena_unmap(void *user, uint64_t addr, uint64_t size);
uint64_t arena_finished(void *user, uint64_t epoch);
int arena_drain(void *user);
bool arena_pause(void *user);
int arena_split(void *user, struct range chunk, const struct range *kept, size_t count);
