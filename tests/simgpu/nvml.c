/* The few NVML calls that tell how much a process uses. libnvidia-ml.so.1 is a link to this
 * library. A device's handle is its ordinal plus one. */
#include <stdlib.h>
#include <unistd.h>

#include "tests/simgpu/sim.h"

enum { NVML_SUCCESS = 0, NVML_NOT_SUPPORTED = 3, NVML_NOT_FOUND = 6, NVML_INSUFFICIENT_SIZE = 7 };

struct nvml_memory {
    uint64_t total, free, used;
};

struct nvml_process {
    unsigned pid;
    uint64_t used;
    unsigned gpu_instance, compute_instance;
};

static void (*_Atomic before_reading)(void);

EXPORT void simgpu_before_reading(void (*run)(void))
{
    before_reading = run;
}

EXPORT int nvmlInit_v2(void)
{
    return NVML_SUCCESS;
}

EXPORT int nvmlDeviceGetHandleByUUID(const char *uuid, uintptr_t *out)
{
    checkpoint_forbid("NVML");
    LOCK();
    *out = device_named(uuid) + 1;
    return *out ? NVML_SUCCESS : NVML_NOT_FOUND;
}

EXPORT int nvmlDeviceGetMemoryInfo(uintptr_t handle, struct nvml_memory *out)
{
    if (getenv("SIMGPU_NO_TOTALS"))
        return NVML_NOT_SUPPORTED;
    LOCK();
    uint64_t free_bytes = device_free_bytes((CUdevice)handle - 1);
    *out =
        (struct nvml_memory){config.capacity_bytes, free_bytes, config.capacity_bytes - free_bytes};
    return NVML_SUCCESS;
}

EXPORT int nvmlDeviceGetComputeRunningProcesses_v3(uintptr_t handle, unsigned *count,
                                                   struct nvml_process *out)
{
    void (*before)(void) = before_reading;
    if (before)
        before();
    unsigned room = *count;
    *count = 1;
    if (room == 0)
        return NVML_INSUFFICIENT_SIZE;
    *out = (struct nvml_process){getpid(), simgpu_used_bytes((int)handle - 1), ~0U, ~0U};
    return NVML_SUCCESS;
}
