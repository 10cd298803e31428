/* The real driver's functions. The shim doesn't link to libcuda, but resolves them when the program
 * first uses one. Those that this driver lacks are NULL. Any thread may call. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "base/macros.h"
#include "interpose/cuda/driver/calls.h"

#define CALL_FIELD(symbol, ...) CUresult (*symbol)(__VA_ARGS__);
#define CALL_FIELD_SKIPPING_ONE(symbol, skipped, ...) CUresult (*symbol)(__VA_ARGS__);

struct driver {
    DRIVER_CALLS(CALL_FIELD_SKIPPING_ONE, CALL_FIELD, CALL_FIELD_SKIPPING_ONE, CALL_FIELD)
};

extern HIDDEN struct driver driver;    /* to call; another preload may have put its wrappers here */
extern struct driver driver_unwrapped; /* to recognise what cuGetProcAddress returns */
extern atomic_bool driver_is_known;

/* Fills `driver` if the process has loaded it. With `load`, loads it if not. */
bool driver_find(bool load);

static inline bool driver_load(void)
{
    return LIKELY(atomic_load_explicit(&driver_is_known, memory_order_acquire)) ||
           driver_find(true);
}

/* The calling thread's context, or NULL. */
static inline CUcontext driver_current(void)
{
    CUcontext handle;
    return driver.cuCtxGetCurrent(&handle) == CUDA_SUCCESS ? handle : NULL;
}

/* Enter and leave CU_STREAM_CAPTURE_MODE_RELAXED, so that our calls can't invalidate a capture. */
CUstreamCaptureMode driver_relax(void);
void driver_unrelax(CUstreamCaptureMode mode);

/* Undoes our cuCtxPushCurrent. Retries, or the program would go on in the wrong context. */
void driver_pop_context(void);
