/* Allocations and frees that no pool serves: they are forwarded to the driver, held to
 * MEMPOOL_LIMIT and traced. Call with no lock held. */
#pragma once

#include "interpose/core/allocations.h"
#include "interpose/core/reclaim.h"

extern atomic_bool torch_allocator_is_replaced;

/* A request for memory on its way to the driver. */
struct alloc_request {
    struct call call;
    struct allocation what;
};

/* `device` may be CURRENT_DEVICE. `held_bytes` is what success would add to held. */
struct alloc_request request_begin(const struct call *call, enum memory_kind memory, enum via via,
                                   int device, uint64_t size, uint64_t held_bytes);

/* The same, for a call that starts now. */
struct alloc_request request_new(enum memory_kind memory, enum via via, int device, uint64_t size,
                                 uint64_t held_bytes);

/* The device whose cache to release if the request fails. cuMemAllocAsync takes its device from the
 * stream or the pool, not from the thread's context. */
static inline int request_device(const struct alloc_request *request)
{
    return request->what.via == VIA_POOL ? SOME_DEVICE : request->what.device;
}

bool request_admit(const struct alloc_request *request);
CUresult request_end_admission(const struct alloc_request *request, CUresult status);

/* Enters the allocation under `key` if `status` is success, and records a lack of memory. */
CUresult request_finish(struct alloc_request *request, CUresult status, uint64_t key);

/* Makes `call` under MEMPOOL_LIMIT, and again if the cache held the memory that it lacked. `key` is
 * read only if it succeeds. */
#define FORWARD_REQUEST(request, call, key)                                                       \
    ({                                                                                            \
        CUresult result_ = RETRYING(request_device(request),                                      \
                                    request_admit(request) ? request_end_admission(request, call) \
                                                           : CUDA_ERROR_OUT_OF_MEMORY);           \
        request_finish(request, result_, result_ == CUDA_SUCCESS ? (uint64_t)(key) : 0);          \
    })

/* Puts a failed request in the trace, and the trace on disk. */
void request_record_failure(const struct call *call, enum memory_kind memory, enum via via,
                            int device, uint64_t size);

/* A free on its way to the driver. */
struct forwarded_free {
    struct call call;
    enum key_space space;
    uint64_t key;
    uint32_t serial; /* 0 if we don't know the key */
    CUcontext owner; /* of a plain device allocation; else NULL */
};

/* Takes the block out of its pool, if it is in one. False if the program has freed it already,
 * which the driver can't know of a block that we cache, or if it is the arena's. */
bool forwarded_free_begin(struct forwarded_free *forwarded_free, enum key_space space,
                          uint64_t key);
CUresult forwarded_free_finish(const struct forwarded_free *forwarded_free, CUresult status);

/* The size of the tensor that PyTorch is making on this thread. */
extern THREAD_LOCAL size_t request_wanted_bytes;

#define FORWARD_FREE(space, key, driver_call)                           \
    ({                                                                  \
        struct forwarded_free forwarded_free_ = {.call = call_begin()}; \
        call_add_stack(&forwarded_free_.call);                          \
        forwarded_free_begin(&forwarded_free_, space, (uint64_t)(key))  \
            ? forwarded_free_finish(&forwarded_free_, driver_call)      \
            : CUDA_ERROR_INVALID_VALUE;                                 \
    })
