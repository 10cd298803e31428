/* Turns the frames of a PyTorch snapshot into the stacks, owners and threads that the shim would
 * have recorded. C++ frames are there by name only, so they decide the owner and the autograd node
 * and are then dropped, unless the stack has no others. One thread at a time. */
#pragma once

#include "base/addr_map.h"
#include "tools/alloc.h"
#include "trace/catalog.h"

enum { MAX_DEFINED_BYTES = 1 << 28 };

/* Start with STACKS_OF. The catalog is the caller's. */
struct snapshot_stacks {
    struct catalog *catalog;
    ARRAY_OF(struct snapshot_frame) frames;
    ARRAY_OF(struct traceback) tracebacks;
    struct addr_map ids; /* by hash, of everything that is interned */
    bool has_torch_frames;
    uint64_t defined_bytes; /* of the catalog's functions and stacks */
    bool is_full;           /* that is over the limit, or a table of the catalog overflowed */
};

#define STACKS_OF(catalog) ((struct snapshot_stacks){catalog, .ids = ADDR_MAP_OF(uint32_t)})

void stacks_clear(struct snapshot_stacks *stacks);

/* Each returns an id from 1, which is equal for equal arguments. Frames are innermost first, and at
 * most CATALOG_MAX_FRAMES. */
uint32_t stacks_frame(struct snapshot_stacks *stacks, const char *file, const char *name,
                      uint32_t line);
uint32_t stacks_traceback(struct snapshot_stacks *stacks, const uint32_t *frames, size_t count);
uint32_t stacks_scope(struct snapshot_stacks *stacks, const char *name);

/* What a device's history has shown so far. Starts zeroed. */
struct thread_state {
    uint32_t backward_call; /* the traceback of the backward() that is running, or 0 */
    uint32_t tid;           /* of the last allocation */
};

/* Sets the event's thread, and unless it is a free, its stack, owner and FLAG_BACKWARD. Call in the
 * history's order. `traceback` is 0 if none was recorded. */
void stacks_describe(struct snapshot_stacks *stacks, struct thread_state *state, uint32_t traceback,
                     struct event *event);
