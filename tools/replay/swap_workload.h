/* One device's allocations, frees and submissions, with their references and durations, read from a
 * trace of MEMPOOL_SWAP=auto into memory so that they can be replayed many times. */
#pragma once

#include "base/units.h"
#include "tools/alloc.h"
#include "tools/runs/reading.h"

/* Far above any real time, and low enough that a step's sum can't overflow. */
#define MAX_DURATION_NS (100 * NS_PER_S)

enum swap_op_kind {
    SWAP_OP_ALLOC, /* `bytes` for the block `key` */
    SWAP_OP_FREE,
    SWAP_OP_DRIVER_ALLOC, /* the same for memory that comes from the driver */
    SWAP_OP_DRIVER_FREE,
    SWAP_OP_NCCL,   /* it has allocated, which ends background moves unless `sees_nccl` */
    SWAP_OP_ACCESS, /* the next work references the block `key` */
    SWAP_OP_WORK,   /* `key` is its signature, and `ns` the host's time before it */
    SWAP_OP_TIMED,  /* `ns` of the last work on the device */
};

struct swap_op {
    enum swap_op_kind kind;
    uint64_t key;
    uint64_t t_ns; /* in the trace */
    union {
        uint64_t bytes, ns;
    };
};

struct swap_workload {
    ARRAY_OF(struct swap_op) ops;
    uint64_t capacity_bytes;
    uint64_t limit_bytes; /* the most that the run held, if it evicted anything; else 0 */
    bool sees_nccl;       /* the trace has the program's calls to NCCL, and lacks none */
    struct event link;    /* of size 0 if the trace has none */
};

/* Reads up to the first summary, for the first device that is used. Free `ops.items`. */
struct swap_workload swap_workload_read(struct reading *reading);
