#include "tools/doctor/driver_probe.h"

#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>

enum { OLDEST_DRIVER = 12000, MAJOR_UNIT = 1000, MINOR_UNIT = 10, NAME_BYTES = 256 };

/* Looks the call up under the versioned name that cuda.h gives it, such as cuMemAlloc_v2. */
#define TEXT_OF(name) #name
#define CALL(name, ...) \
    (find(TEXT_OF(name)) && succeeded(#name, ((__typeof__(name) *)function)(__VA_ARGS__)))

static void *driver, *function;

static bool find(const char *name)
{
    function = dlsym(driver, name);
    if (!function)
        printf("the driver has no %s\n", name);
    return function;
}

static bool succeeded(const char *name, CUresult status)
{
    if (status == CUDA_SUCCESS)
        return true;
    __typeof__(cuGetErrorName) *get_name = dlsym(driver, "cuGetErrorName");
    const char *error = NULL;
    if (get_name)
        get_name(status, &error);
    printf("%s failed with %s (%d)\n", name, error ? error : "an error", status);
    return false;
}

static bool allocate_on(CUdevice device)
{
    CUcontext context;
    CUdeviceptr block;
    return CALL(cuDevicePrimaryCtxRetain, &context, device) && CALL(cuCtxSetCurrent, context) &&
           CALL(cuMemAlloc, &block, PROBE_BYTES) && CALL(cuMemFree, block);
}

bool driver_probe(void)
{
    driver = dlopen("libcuda.so.1", RTLD_NOW);
    if (!driver) {
        puts(dlerror());
        return false;
    }
    int version, devices;
    if (!CALL(cuDriverGetVersion, &version))
        return false;
    int major = version / MAJOR_UNIT, minor = version % MAJOR_UNIT / MINOR_UNIT;
    if (version < OLDEST_DRIVER) {
        printf("the driver is for CUDA %d.%d\n", major, minor);
        return false;
    }
    CUdevice device;
    char name[NAME_BYTES];
    if (!CALL(cuInit, 0) || !CALL(cuDeviceGetCount, &devices) || !CALL(cuDeviceGet, &device, 0) ||
        !CALL(cuDeviceGetName, name, sizeof name, device) || !allocate_on(device))
        return false;
    printf("for CUDA %d.%d, with %d device%s; the first is %s\n", major, minor, devices,
           devices == 1 ? "" : "s", name);
    return true;
}
