/* The virtual address ranges that arenas have reserved, and whose they are. Adding and removing are
 * under the shim's lock. Look-ups need no lock, and are safe in a signal handler. */
#pragma once

#include "base/macros.h"
#include "interpose/core/state/context.h"

enum { MAX_ARENAS = 64 };

struct arena_range {
    _Atomic uint64_t addr, bytes; /* the slot is empty while `bytes` is 0 */
    _Atomic(CUcontext) owner;
    atomic_int device;
};

extern HIDDEN struct arena_range arena_ranges[MAX_ARENAS];
extern HIDDEN atomic_uint arena_range_count;

/* NULL if the address is in no arena's range. */
static inline const struct arena_range *arena_range_of(uint64_t addr)
{
    for (unsigned i = 0, count = arena_range_count; i < count; i++) {
        uint64_t bytes = arena_ranges[i].bytes;
        if (addr - arena_ranges[i].addr < bytes)
            return &arena_ranges[i];
    }
    return NULL;
}

/* Whether the address lies in some arena's range, be it in a block or not. */
static inline bool arena_has(uint64_t addr)
{
    return arena_range_of(addr);
}

/* False if there are MAX_ARENAS already. */
bool arena_ranges_add(const struct context *owner, uint64_t addr, uint64_t bytes);
void arena_ranges_remove(uint64_t addr);

void arena_ranges_atfork_child(void);
