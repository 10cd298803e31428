/* The driver's side of a context's swapping arena. Private to interpose/swap/. Under the shim's
 * lock, which nothing here drops: holding it is what blocks the program's submissions. */
#pragma once

#include "interpose/core/state/context_events.h"
#include "interpose/swap/swap.h"
#include "pool/swap/swap.h"

struct swap_memory {
    uint64_t page_bytes;
    CUstream streams[LOCATIONS];  /* for our copies, by destination */
    struct addr_map mapped_pages; /* of bool: whether the page at this address is writable */
    uint64_t overhead_ns;         /* our overhead so far, which isn't the program's time */

    /* See drain.c. */
    struct addr_map events; /* for context_events.h */
    bool used_by_non_peers; /* a context without peer access has referenced its memory */
    bool timed_out;         /* the events didn't complete in time */
    unsigned timeouts;
    uint64_t retry_ns;

    /* See submit.c. */
    uint64_t submitted_ns; /* of the latest work, less `overhead_ns` */
    uint64_t min_drain_ns;

    /* See setup.c. */
    struct swap_link best_link;
    unsigned link_timings;
};

static inline struct pool *swap_pool_of(const struct context *context)
{
    return context->swap && !context->closing ? context->sources[DEVICE_SOURCE].pool : NULL;
}

/* The backend, without its barrier; `user` is a struct source. */
extern const struct swap_backend driver_swap_backend;

/* Maps the frame at a new address, its `alias`; and undoes that. */
bool frame_map_alias(const struct context *context, struct frame *frame);
void frame_unmap_alias(const struct frame *frame, uint64_t bytes);

extern atomic_bool has_restricted_pages; /* some page has moved in the background */

/* Threads that are between swap_before_work and swap_after_work. */
extern atomic_uint submitting_threads;

/* The first records an event after all work that can access the owner's memory, and the second
 * waits for it. False during a capture, after an error or on a timeout. */
bool drain_begin(struct context *owner);
bool drain_finish(struct context *owner);

static inline bool drain_device(struct context *owner)
{
    return drain_begin(owner) && drain_finish(owner);
}

/* Measures the link. Call with the device idle, at the start of a profiled step. */
void swap_measure_link(struct context *context);

/* The most host memory that swapping may take in this process. */
uint64_t host_cap_bytes(void);
/* Counts `bytes` against that cap. False if they exceed it, or the host is short of memory. */
bool host_acquire(uint64_t bytes);
void host_release(uint64_t bytes);
void host_atfork_child(void);
