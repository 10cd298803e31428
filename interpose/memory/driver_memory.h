/* What loading code takes from the device. The driver doesn't say, so we compare its free memory
 * before and after the first use of each module and kernel. Call with no lock held. */
#pragma once

#include "interpose/core/reclaim.h"

struct driver_memory_probe {
    int device; /* NO_DEVICE: not measured */
    uint64_t free_bytes;
    uint64_t accounted_bytes;
};

/* `what` names the code, or is 0 for code that is new each time. */
struct driver_memory_probe driver_memory_probe_begin(uintptr_t what);
void driver_memory_probe_end(const struct driver_memory_probe *probe);

/* A name for a module's function. */
uintptr_t driver_memory_key(const void *module, const char *name);

/* Evaluates `call` with rule 2's retry, and records what it took. */
#define MEASURING(what, call)                                                \
    ({                                                                       \
        struct driver_memory_probe probe_ = driver_memory_probe_begin(what); \
        CUresult measured_ = RETRYING(SOME_DEVICE, call);                    \
        if (UNLIKELY(probe_.device != NO_DEVICE))                            \
            driver_memory_probe_end(&probe_);                                \
        measured_;                                                           \
    })
