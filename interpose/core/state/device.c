#include "interpose/core/state/device.h"

#include <string.h>

#include "base/control/uuid.h"
#include "base/units.h"
#include "interpose/cuda/driver/driver.h"
#include "interpose/process/lock.h"
#include "interpose/process/process.h"
#include "trace/record/recorder.h"

/* Cached pinned memory stays under 256 MiB (rule 3: the cache is bounded). */
#define PINNED_HOST ((struct device){.budget.max_cached_bytes = 256 * MIB - 1})

atomic_uint releases_done, frees_in_flight;
struct device devices[MAX_DEVICES];
struct device pinned_host = PINNED_HOST;

bool device_init_once(int ordinal)
{
    if (!device_in_range(ordinal))
        return false;
    struct device *device = &devices[ordinal];
    shim_lock();
    bool known = device->known;
    shim_unlock();
    if (known)
        return true;

    size_t total_bytes;
    CUuuid uuid = {0};
    char name[256] = "";
    if (driver.cuDeviceTotalMem_v2(&total_bytes, ordinal) != CUDA_SUCCESS)
        return false;
    driver.cuDeviceGetUuid_v2(&uuid, ordinal);
    driver.cuDeviceGetName(name, sizeof name - 1, ordinal);

    shim_lock();
    if (!device->known) {
        device->known = true;
        device->budget.capacity_bytes = total_bytes;
        device->budget.max_cached_bytes = OPTION_UNLIMITED;
        memcpy(device->uuid, uuid.bytes, sizeof device->uuid);
        recorder_define_device(ordinal, format_uuid("GPU", device->uuid).text, name, total_bytes);
    }
    shim_unlock();
    return true;
}

int device_current(void)
{
    CUdevice ordinal;
    bool found = driver.cuCtxGetDevice(&ordinal) == CUDA_SUCCESS && device_in_range(ordinal);
    return found ? ordinal : NO_DEVICE;
}

uint64_t device_headroom(int ordinal)
{
    if (ordinal == NO_DEVICE || settings.limit_bytes == OPTION_UNLIMITED)
        return OPTION_UNLIMITED;
    const struct device *device = &devices[ordinal];
    return minus_or_zero(settings.limit_bytes, device->held_bytes + device->admitted_bytes);
}

bool device_admit(int ordinal, uint64_t bytes)
{
    if (bytes > device_headroom(ordinal))
        return false;
    device_at(ordinal)->admitted_bytes += bytes;
    device_at(ordinal)->admissions++;
    return true;
}

void device_end_admission(int ordinal, uint64_t bytes)
{
    device_at(ordinal)->admitted_bytes -= bytes;
}

uint64_t device_free_bytes(void)
{
    size_t free_bytes, total_bytes;
    CUstreamCaptureMode mode = driver_relax();
    CUresult status = driver.cuMemGetInfo_v2(&free_bytes, &total_bytes);
    driver_unrelax(mode);
    return status == CUDA_SUCCESS ? free_bytes : 0;
}

void devices_atfork_child(void)
{
    memset(devices, 0, sizeof devices);
    pinned_host = PINNED_HOST;
    frees_in_flight = 0;
}
