/* The CUDA contexts that the program has made, and their pools. The shim never retains one, so
 * blocks die with their context (rule 6).
 *
 * Everything here is under the shim's lock, or where lock.h allows, its device's. A thread that
 * drops the lock keeps a context alive by context_use; closing a context waits for its users. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/addr_map.h"
#include "base/macros.h"
#include "interpose/core/state/device.h"
#include "interpose/cuda/driver/driver.h"
#include "interpose/process/lock.h"
#include "pool/router.h"

/* The flags of cuMemHostAlloc that we know; each mix of them has a pool of its own. */
#define PINNED_FLAGS \
    (CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_WRITECOMBINED)

/* Sources 0 to PINNED_FLAGS are pinned memory with those flags. The last two are device memory:
 * the pool that MEMPOOL_POOL names, and `fine` for where that is an arena that can't be used. */
enum { DEVICE_SOURCE = PINNED_FLAGS + 1, FALLBACK_SOURCE, SOURCES };

static inline bool source_is_device(unsigned index)
{
    return index >= DEVICE_SOURCE;
}

/* The request is the driver's to answer. Never returned to the program. */
#define NOT_POOLED CUDA_ERROR_UNKNOWN

/* One context's supply of one kind of memory: what a pool's backend gets as `user`. */
struct source {
    struct context *context;
    struct pool *pool; /* made on first use */
    unsigned index;
};

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): see `users` */
struct context {
    struct context *next; /* in the order of `id` */
    CUcontext handle;
    uint64_t id;
    int device;
    bool primary;
    bool closing; /* the driver may be destroying it: its pools and its handle are out of use */
    /* Every device's calls walk the fields above, so they share no cache line with what a hit
     * writes. */
    _Alignas(CACHE_LINE_BYTES) unsigned users;
    unsigned syncs_in_progress; /* see captures_hold_off */
    bool has_new_sync;          /* no capture has waited for it yet */
    unsigned attaches;          /* cuCtxAttach calls not yet detached */
    uint64_t driver_bytes;      /* the context itself, and its code */
    struct addr_map peers;      /* the ids of the contexts that can reach its memory */
    CUevent fence;              /* NULL unless frees may use the barrier */
    bool unfenced;              /* a block was freed, and `fence` doesn't cover it yet */
    bool has_deferred_frees;
    bool shared;                       /* another context has used its memory; see order_share */
    uint64_t synchronized_submissions; /* a submissions_snapshot; that work has finished */
    CUstream fill_stream;
    struct arena_memory *arena; /* NULL unless its device pool is an arena */
    struct swap_memory *swap;   /* NULL unless that arena swaps */
    bool arena_failed;          /* it can't be opened, or has no addresses */
    struct router router;
    struct source sources[SOURCES];
    void (*teardown_contents)(struct context *context); /* ends its blocks, captures and pools */
};

extern HIDDEN struct context *contexts;

/* Set once a context may have been destroyed by a call that bypassed the hooks. No cached block may
 * be handed out or released after that. */
extern HIDDEN atomic_bool pooling_disabled;

static inline struct context *context_of(CUcontext handle)
{
    struct context *context = contexts;
    while (context && context->handle != handle)
        context = context->next;
    return context;
}

/* Takes the lock of the context's device, or some lock if there is no such context. */
static inline struct context *context_lock(CUcontext handle)
{
    struct context *context;
    shim_lock_any();
    while ((context = context_of(handle)) && UNLIKELY(!shim_lock_covers(context->device)))
        shim_lock_switch(context->device);
    return context;
}

static inline void context_use(struct context *context)
{
    context->users++;
    shim_holds++;
}

static inline void context_end_use(struct context *context)
{
    context->users--;
    shim_holds--;
}

/* These bracket a driver call, and guard the same state again. Pass on what the first returns. The
 * only lock there is counts as all, since another device may come into use meanwhile. */
static inline int context_unlock(struct context *context)
{
    int held = shim_lock_covers(NO_DEVICE) ? NO_DEVICE : context->device;
    context_use(context);
    shim_unlock();
    return held;
}

static inline void context_relock(struct context *context, int held)
{
    shim_lock_any();
    shim_lock_cover(held);
    context_end_use(context);
}

/* Trades its device's lock for all, for a backend that is about to write what devices share. */
static inline void context_lock_all(struct context *context)
{
    context_use(context);
    shim_lock_cover(NO_DEVICE);
    context_end_use(context);
}

static inline int source_device(const struct source *source)
{
    return source_is_device(source->index) ? source->context->device : NO_DEVICE;
}

struct context *context_primary(int device);

/* The context that owns what is allocated under `handle`. A handle that we didn't see being made is
 * a green context, which is a view of the device's primary one. */
struct context *context_owning(CUcontext handle, int device);

/* For a walk that drops the lock: the first context with an id above `id`. */
struct context *context_after(uint64_t id);

/* NULL if it has ended. */
struct context *context_with_id(uint64_t id);

/* Whether work in `other` can touch the device memory of `owner`. */
bool context_reaches(const struct context *other, const struct context *owner);

/* NULL if the host is out of memory; the context then goes unpooled. */
struct context *context_add(CUcontext handle, int device, bool primary,
                            void (*teardown_contents)(struct context *));

/* Takes the context out of use, before a call that may destroy it. May drop the lock. */
void context_close(struct context *context);

/* The driver has destroyed this closed context: ends its blocks too. Does nothing the second time.
 */
void context_teardown(struct context *context);

/* Ends what context_close began: frees the context if it `died`, or else puts it back in use. */
void context_finish_closing(struct context *context, bool died);

/* The driver's function `call` is about to run without its hook. Needs no lock. */
void contexts_note_bypass(const void *call);

void contexts_atfork_child(void);
