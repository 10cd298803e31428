/* Measures the memory that the driver takes for itself: modules, kernels' local memory, streams,
 * events and instantiated graphs. It reports none of that, so we compare cuMemGetInfo before and
 * after each call that can change it. Any thread may call, with no lock held. */
#pragma once

#include "interpose/core/reclaim.h"
#include "trace/event.h"

/* What a driver call may do to that memory. */
struct driver_use {
    enum { USE_LOADS, USE_CREATES, USE_DESTROYS, USE_RESIZES } action;
    enum via via;
    uintptr_t subject;
};

/* clang-format off */
/* Loading is lazy, so the first use of a kernel or module in a context may load it. */
#define FIRST_USE(key)       ((struct driver_use){USE_LOADS, VIA_MODULE, (uintptr_t)(key)})
#define CREATES(via, out)    ((struct driver_use){USE_CREATES, via, (uintptr_t)(out)})
#define DESTROYS(via, which) ((struct driver_use){USE_DESTROYS, via, (uintptr_t)(which)})
#define RESIZES              ((struct driver_use){USE_RESIZES, VIA_MALLOC, 0})
/* clang-format on */

struct driver_memory_probe {
    int device;             /* NO_DEVICE: not measured */
    uint64_t unnamed_bytes; /* free plus accounted; falls only as the driver takes its own */
    size_t stack_bytes;     /* CU_LIMIT_STACK_SIZE, which a launch raises with its local memory */
};

struct driver_memory_probe driver_memory_probe_begin(struct driver_use use);
void driver_memory_probe_end(const struct driver_memory_probe *before, struct driver_use use);

/* The call found no room for the driver's own memory, whose size it doesn't tell. */
void driver_memory_record_failure(enum via via);

/* A key for a module's function. */
uintptr_t driver_memory_key(const void *module, const char *name);

/* Evaluates `call`, again if releasing our cache can cure its failure, and records what it took, or
 * that it found no room. */
#define MEASURING(use, call)                                                   \
    ({                                                                         \
        struct driver_use use_ = use;                                          \
        struct driver_memory_probe probe_ = driver_memory_probe_begin(use_);   \
        CUresult measured_ = RETRYING(SOME_DEVICE, call);                      \
        if (UNLIKELY(probe_.device != NO_DEVICE) && measured_ == CUDA_SUCCESS) \
            driver_memory_probe_end(&probe_, use_);                            \
        else if (UNLIKELY(measured_ == CUDA_ERROR_OUT_OF_MEMORY))              \
            driver_memory_record_failure(use_.via);                            \
        measured_;                                                             \
    })
