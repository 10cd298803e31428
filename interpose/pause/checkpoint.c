#include "interpose/pause/checkpoint.h"

#include <string.h>
#include <unistd.h>

#include "interpose/pause/registered.h"
#include "interpose/pause/smi.h"
#include "interpose/process/entry.h"
#include "interpose/process/host_memory.h"
#include "interpose/process/process.h"
#include "interpose/process/sharing.h"
#include "trace/record/profiler/nvtx.h"

enum { LOCK_TIMEOUT_MS = 5000 }; /* the device is idle, so it waits only for calls in progress */

/* A restore may take more than the checkpoint gave back, and an estimate may be short. */
#define MARGIN_BYTES (64 * MIB)
#define ESTIMATE_MARGIN_BYTES GIB

static struct residue saved[MAX_DEVICES];

bool checkpoint_exists(void)
{
    return entry_flags & ENTRY_DRIVER_LOCKED;
}

uint64_t checkpoint_bytes(int device)
{
    return checkpoint_exists() ? saved[device].bytes : 0;
}

static enum pause_reason obstacle(const struct residue *residues)
{
    if (memory_may_be_registered())
        return REASON_RDMA;
    if (sharing_has_nccl)
        return REASON_NCCL;
    if (entry_obstacle)
        return entry_obstacle;
    if (settings.swap != SWAP_OFF)
        return REASON_SWAP;
    if (settings.audit == SWITCH_ON || nvtx_is_on)
        return REASON_PROFILER;
    if (!driver.cuCheckpointProcessLock)
        return REASON_NO_CHECKPOINT;
    /* The restore will need nvidia-smi's answer, and an installed one may have none. */
    uint64_t free_bytes;
    for (int device = 0; device < MAX_DEVICES; device++)
        if (residues[device].in_use && (residues[device].free_bytes == 0 ||
                                        !smi_free_bytes(devices[device].uuid, &free_bytes)))
            return REASON_ROOM_UNKNOWN;
    return REASON_NONE;
}

static struct pause_problem failure(CUresult status)
{
    enum pause_reason reason = status == CUDA_SUCCESS               ? REASON_NONE
                               : status == CUDA_ERROR_NOT_SUPPORTED ? REASON_NO_CHECKPOINT
                               : status == CUDA_ERROR_NOT_READY     ? REASON_BUSY
                                                                    : REASON_DRIVER_ERROR;
    return (struct pause_problem){reason, .status = (int32_t)status};
}

/* A call that entered before the driver was locked may have added an obstacle, or memory that the
 * check for room wouldn't know of. */
static struct pause_problem checkpoint_locked(void)
{
    if (entry_obstacle)
        return (struct pause_problem){.reason = entry_obstacle};
    for (int device = 0; device < MAX_DEVICES; device++)
        if (saved[device].in_use &&
            (saved[device].is_growing || saved[device].admissions != devices[device].admissions))
            return (struct pause_problem){.reason = REASON_BUSY};
    return failure(
        driver.cuCheckpointProcessCheckpoint(getpid(), &(CUcheckpointCheckpointArgs){0}));
}

static CUresult unlock(void)
{
    return driver.cuCheckpointProcessUnlock(getpid(), &(CUcheckpointUnlockArgs){0});
}

struct pause_problem checkpoint_take(const struct residue residues[MAX_DEVICES])
{
    struct pause_problem problem = {.reason = obstacle(residues)};
    if (problem.reason)
        return problem;
    uint64_t bytes = 0, spare_bytes = host_memory().spare_bytes;
    for (int device = 0; device < MAX_DEVICES; device++)
        bytes += residues[device].bytes;
    if (bytes > spare_bytes)
        return (struct pause_problem){REASON_HOST_MEMORY, 0, bytes, spare_bytes};

    memcpy(saved, residues, sizeof saved);
    entry_flags |= ENTRY_DRIVER_LOCKED;
    CUcheckpointLockArgs arguments = {.timeoutMs = LOCK_TIMEOUT_MS};
    problem = failure(driver.cuCheckpointProcessLock(getpid(), &arguments));
    bool is_locked = !problem.reason;
    if (is_locked && (problem = checkpoint_locked()).reason) {
        memset(saved, 0, sizeof saved);
        is_locked = unlock() != CUDA_SUCCESS;
    }
    if (!is_locked)
        entry_flags &= ~ENTRY_DRIVER_LOCKED;
    return problem;
}

/* The margin is never more than was free, so a GPU that nobody else has used has room. */
static uint64_t room_needed(const struct residue *residue, uint64_t arena_bytes)
{
    uint64_t margin = residue->is_estimate ? ESTIMATE_MARGIN_BYTES : MARGIN_BYTES;
    return residue->bytes + max_u64(arena_bytes, min_u64(margin, residue->free_bytes / MIB * MIB));
}

struct pause_problem checkpoint_check_room(bool arenas_too)
{
    for (int device = 0; device < MAX_DEVICES; device++) {
        if (!saved[device].in_use)
            continue;
        uint64_t free_bytes;
        if (!smi_free_bytes(devices[device].uuid, &free_bytes))
            return (struct pause_problem){.reason = REASON_ROOM_UNKNOWN};
        uint64_t needed_bytes =
            room_needed(&saved[device], arenas_too ? devices[device].evicted_bytes : 0);
        if (free_bytes < needed_bytes / MIB * MIB) /* nvidia-smi tells whole MiB */
            return (struct pause_problem){REASON_GPU_FULL, 0, needed_bytes, free_bytes};
    }
    return (struct pause_problem){.reason = REASON_NONE};
}

/* Goes on from whatever state an earlier attempt, or NVIDIA's own tool, has left. */
struct pause_problem checkpoint_restore(void)
{
    CUprocessState state;
    CUresult status = driver.cuCheckpointProcessGetState(getpid(), &state);
    bool is_running = status == CUDA_SUCCESS && state == CU_PROCESS_STATE_RUNNING;
    if (status == CUDA_SUCCESS && !is_running && state != CU_PROCESS_STATE_LOCKED)
        status = driver.cuCheckpointProcessRestore(getpid(), &(CUcheckpointRestoreArgs){0});
    if (status == CUDA_SUCCESS && !is_running)
        status = unlock();
    if (status != CUDA_SUCCESS)
        return (struct pause_problem){REASON_DRIVER_ERROR, .status = (int32_t)status};
    entry_flags &= ~ENTRY_DRIVER_LOCKED;
    return (struct pause_problem){.reason = REASON_NONE};
}

void checkpoint_atfork_child(void)
{
    entry_flags &= ~ENTRY_DRIVER_LOCKED;
}
