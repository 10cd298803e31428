/* Reads the input of `mempool plan` from a recorded run: the lifetimes of one device's blocks. Time
 * counts allocations and frees, since only their order matters and timestamps can be equal. */
#pragma once

#include "tools/plan/plan_csv.h"
#include "tools/runs/run.h"

#define ANY_DEVICE UINT64_MAX

/* Where in the run the blocks are from. */
struct plan_origin {
    const struct process *process;
    int device;
    bool tensors;     /* tensors replace the framework's segments */
    size_t gap_count; /* summary stretches, whose blocks are missing */
};

/* Reads the process and device with the highest peak; `device` may be ANY_DEVICE. Prints an error
 * and returns false if there is none. */
bool plan_blocks_read(struct plan_csv *plan, struct plan_origin *origin, const struct run *run,
                      uint64_t device);
