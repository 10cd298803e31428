/* The lifetimes of one device's blocks in a recorded run. Time counts allocations and frees, since
 * only their order matters and timestamps can be equal. */
#pragma once

#include "tools/plan/plan_csv.h"
#include "tools/runs/run.h"

#define ANY_DEVICE UINT64_MAX

/* Where in the run the blocks are from. */
struct origin {
    const struct process *process;
    int device;
    bool tensors;     /* they take the place of the framework's own blocks */
    size_t gap_count; /* stretches in summary, whose blocks are missing */
};

/* Takes the process and device with the highest peak, among those numbered `device`. False after
 * one line on stderr. */
bool plan_blocks_read(struct sheet *sheet, struct origin *origin, const struct run *run,
                    uint64_t device);
