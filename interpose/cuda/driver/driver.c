#include "interpose/cuda/driver/driver.h"

#include <dlfcn.h>
#include <errno.h>
#include <sched.h>

#include "interpose/cuda/driver/next.h"

struct driver driver, driver_unwrapped;
atomic_bool driver_is_known;

#define LOOK_UP(symbol, ...)                      \
    found.symbol = lookup_next(library, #symbol); \
    unwrapped.symbol = lookup_unwrapped(library, #symbol);

/* No lock is held around dlsym: another thread may be on its way here from a constructor, holding
 * the dynamic loader's lock. Racing threads find the same functions, and one publishes them. */
static void look_up_calls(void *library)
{
    static atomic_flag publishing = ATOMIC_FLAG_INIT;
    struct driver found, unwrapped;
    DRIVER_CALLS(LOOK_UP, LOOK_UP, LOOK_UP, LOOK_UP)
    if (!atomic_flag_test_and_set(&publishing)) {
        driver = found;
        driver_unwrapped = unwrapped;
        atomic_store(&driver_is_known, true);
    }
    while (!atomic_load(&driver_is_known))
        sched_yield();
}

bool driver_find(bool load)
{
    /* Another preload's dlsym may call ours while we call it. */
    static THREAD_LOCAL bool finding;
    if (atomic_load(&driver_is_known) || finding)
        return !finding;

    int saved_errno = errno;
    finding = true;
    /* The handle is never closed, so the functions outlive the program's own dlclose. */
    void *library = dlopen("libcuda.so.1", RTLD_LAZY | (load ? 0 : RTLD_NOLOAD));
    if (library)
        look_up_calls(library);
    dlerror();
    finding = false;
    errno = saved_errno;
    return library != NULL;
}

CUstreamCaptureMode driver_relax(void)
{
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    driver.cuThreadExchangeStreamCaptureMode(&mode);
    return mode;
}

void driver_unrelax(CUstreamCaptureMode mode)
{
    driver.cuThreadExchangeStreamCaptureMode(&mode);
}

void driver_pop_context(void)
{
    enum { MOST_TRIES = 16 };
    CUcontext popped;
    for (int tries = 0; tries < MOST_TRIES; tries++)
        if (driver.cuCtxPopCurrent_v2(&popped) == CUDA_SUCCESS)
            return;
}
