/* A stand-in for NCCL, with its names and its order of buffers. A collective copies PROBE_BYTES
 * with a kernel that loads both addresses from memory. Stops the process at its first failure. */
#pragma once

#undef NDEBUG
#include <assert.h>

#include "base/macros.h"
#include "base/units.h"
#include "tests/simgpu/kernels.h"

#define CHECK(call) assert((call) == CUDA_SUCCESS)
#define PROBE_BYTES (4 * KIB)

enum { RANKS = 2, MAX_COLLECTIVES = 1024 };

/* Shared by the ranks: each one's kernel waits until the other has launched its own. */
struct arrivals {
    uint32_t flags[RANKS][MAX_COLLECTIVES];
};

EXPORT void ncclCommInitRank(struct arrivals *arrivals, int rank); /* NULL for a single rank */
EXPORT void ncclAllReduce(CUdeviceptr from, CUdeviceptr to);
EXPORT void ncclGroupStart(void);
EXPORT void ncclGroupEnd(void); /* launches from a thread, as a non-blocking communicator does */
EXPORT void ncclCommRegister(void *communicator, CUdeviceptr buffer);
EXPORT void ncclSend(CUdeviceptr from); /* to the registered buffer */
EXPORT void pncclAllReduce(CUdeviceptr from, CUdeviceptr to);
EXPORT void ncclOfALaterRelease(CUdeviceptr from, CUdeviceptr to);

/* A framework's use of it: see caller.c. */
struct caller {
    void (*start)(struct arrivals *arrivals, int rank);
    void (*begin)(CUdeviceptr from, CUdeviceptr to);
    void (*finish)(void);
};
