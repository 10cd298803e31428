/* Connects pool/swap/ to the CUDA driver and to the program's launches and copies. Each context
 * that swaps owns one pool and one struct swap_memory. Any thread may call. */
#pragma once

#include "interpose/core/state/context.h"
#include "interpose/process/process.h"
#include "interpose/process/submissions.h"

/* Under the shim's lock. */

/* Creates the device pool of a context whose arena is open. NULL if the host is out of memory. */
struct pool *swap_open(struct source *source, int (*barrier)(void *user));
/* Call after the context's pool is destroyed. */
void swap_teardown(struct context *context);
/* cuMemSetAccess on the owner's pages, for a device that has just been given peer access. */
CUresult swap_share(const struct context *owner, int device);
/* Evicts pages until a request that goes to the driver fits. */
void swap_make_room(int device, uint64_t bytes);

/* With no lock held. */

/* Turns `settings.replace_torch` on. False if it is too late: an arena has other blocks. */
bool swap_keep_for_tensors(void);
/* Call before each allocation that NCCL makes, under SWAP_AUTO. */
void swap_watch_nccl(void);
/* If swapping may have caused `status`, prints how, once per process. */
void swap_explain_fault(CUresult status);
/* The same for a process that fails with no error that we saw. Makes no CUDA call. */
void swap_explain_failure(void);
void swap_atfork_child(void);

/* The arguments of a launch, memcpy or memset, as far as they can hold device addresses. */
struct work {
    uint64_t signature;
    uint64_t addrs[2];
    CUfunction kernel; /* with its `parameters` or `extra`, as for cuLaunchKernel */
    void **parameters, **extra;
    const void *upload; /* host memory that is copied to the device */
    size_t upload_bytes;
    bool opaque; /* may access any memory */
};

#define OPAQUE_WORK ((struct work){.opaque = true})

static inline struct work work_on(uint64_t first, uint64_t second)
{
    return (struct work){.addrs = {first, second}};
}

static inline struct work work_of_launch(CUfunction kernel, void **parameters, void **extra)
{
    return (struct work){(uintptr_t)kernel, .kernel = kernel, parameters, extra};
}

/* No move begins or ends between these two. The first makes the referenced pages writable, and
 * returns the id of the context that wants the work timed, or 0. */
uint64_t swap_before_work(struct work work);
void swap_after_work(uint64_t timed_id, CUresult status);

/* Evaluates `call`, which submits `work` and mustn't take the shim's lock: a drain may hold that
 * while it waits for the call. */
#define SUBMITTING(work, call)                             \
    GATED(LIKELY(settings.swap != SWAP_AUTO) ? (call) : ({ \
        uint64_t timed_ = swap_before_work(work);          \
        CUresult submitted_ = call;                        \
        swap_after_work(timed_, submitted_);               \
        submitted_;                                        \
    }))
