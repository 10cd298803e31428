/* The driver's checkpoint of this process (cuCheckpointProcess*), which moves all that is left on
 * the GPUs to the host, contexts included. From then on CUDA calls block, and a thread may block
 * with the shim's lock held, so nothing here takes that lock. For the thread that is pausing or
 * resuming. */
#pragma once

#include "base/control/pause.h"
#include "interpose/core/state/device.h"

/* What the process has on a GPU. */
struct residue {
    uint64_t bytes;
    uint64_t free_bytes; /* of the GPU; 0 if NVML doesn't say */
    bool is_estimate;    /* `bytes` is by our own accounts, since NVML doesn't list the process */
    bool in_use;
    bool is_growing;     /* an allocation was on its way to the driver */
    unsigned admissions; /* the device's, when it was measured */
};

/* Call with the process quiesced. REASON_BUSY if the residues are out of date. After a problem,
 * checkpoint_exists only if the driver stayed locked. */
struct pause_problem checkpoint_take(const struct residue residues[MAX_DEVICES]);

/* What the checkpoint has of a device; 0 if there is none. */
uint64_t checkpoint_bytes(int device);
bool checkpoint_exists(void);

/* Whether each GPU has room for the checkpoint, and with `arenas_too` for the arenas' chunks. A
 * restore that runs out of memory can't be repeated (driver 580), so this comes first. */
struct pause_problem checkpoint_check_room(bool arenas_too);

struct pause_problem checkpoint_restore(void);

void checkpoint_atfork_child(void);
