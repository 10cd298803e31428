/* What a swapping arena has from the driver. For interpose/swap/ alone, under the shim's lock,
 * which nothing here drops: holding it is what holds the program's submissions back. */
#pragma once

#include "interpose/core/context_events.h"
#include "interpose/swap/swap.h"
#include "pool/swap/swap.h"

struct swap_memory {
    uint64_t page_bytes;
    CUstream streams[SIDES]; /* by the side that is copied to */
    struct addr_map bound;   /* of bool: whether the page at this address is writable */
    uint64_t own_ns;         /* spent in the backend, and in timing, so far */

    /* See drain.c. */
    struct addr_map events; /* for context_events.h */
    bool used_by_strangers; /* a context that isn't in reach has named its memory */
    bool stuck;             /* the marks didn't pass in time */
    unsigned timeouts;
    uint64_t retry_ns;

    /* See submit.c. */
    uint64_t submitted_ns; /* of the latest work, less `own_ns` */
    uint64_t least_drain_ns;

    /* See lifetime.c. */
    struct swap_link best_link;
    unsigned link_timings;
};

static inline struct pool *swap_pool_of(const struct context *context)
{
    return context->swap && !context->closing ? context->sources[DEVICE_SOURCE].pool : NULL;
}

/* The backend, without its barrier; `user` is a struct source. */
extern const struct swap_backend driver_frames;

/* Maps the frame at a new address, which becomes its `window`; and undoes that. */
bool frame_open_window(const struct context *context, struct frame *frame);
void frame_close_window(const struct frame *frame, uint64_t bytes);

extern atomic_bool has_restricted_pages; /* ever, while the program's work ran */

/* Threads that are between swap_before_work and swap_after_work. */
extern atomic_uint submitting_threads;

/* The first marks the end of all work that can touch the owner's memory, and the second waits for
 * that. False if it can't be done, or takes too long. */
bool drain_begin(struct context *owner);
bool drain_finish(struct context *owner);

static inline bool swap_drain(struct context *owner)
{
    return drain_begin(owner) && drain_finish(owner);
}

/* Drained, at the start of a recorded step. Times the link. */
void swap_measure_link(struct context *context);

/* The most host memory that swapping may take in this process. */
uint64_t host_cap_bytes(void);
/* Counts `bytes` as taken, unless the cap or the machine's other users forbid it. */
bool host_take(uint64_t bytes);
void host_give_back(uint64_t bytes);
void host_atfork_child(void);
