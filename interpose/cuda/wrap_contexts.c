/* Tracks the creation and destruction of contexts, whose blocks die with them (rule 6). */
#include "interpose/control/imports.h"
#include "interpose/control/service.h"
#include "interpose/core/arena_backend.h"
#include "interpose/core/state/capture.h"
#include "interpose/core/state/order.h"
#include "interpose/cuda/handlers.h"
#include "interpose/memory/driver_objects.h"
#include "interpose/memory/forward.h"
#include "interpose/memory/nvml.h"
#include "interpose/process/lock.h"
#include "interpose/process/process.h"
#include "interpose/swap/swap.h"

static void teardown_contents(struct context *context)
{
    allocations_teardown(context);
    captures_teardown(context);
    imports_teardown(context);
    driver_objects_teardown(context);
    for (struct source *source = context->sources; source < context->sources + SOURCES; source++)
        if (source->pool)
            pool_destroy(source->pool);
    swap_teardown(context);
    arena_teardown(context);
}

struct creation {
    struct call call;
    int device; /* NO_DEVICE if there is no such device */
    struct usage before;
};

static struct creation creation_begin(CUdevice device)
{
    process_activate();
    struct creation creation = {
        call_begin_request(), device_init_once(device) ? device : NO_DEVICE, {0}};
    if (creation.device != NO_DEVICE)
        service_start(device);
    creation.before = usage_read(creation.device);
    return creation;
}

/* With less than this free, CUDA_ERROR_UNKNOWN is taken for a lack of memory. */
#define LARGEST_CONTEXT_BYTES GIB

static CUresult creation_finish(const struct creation *creation, CUresult status,
                                const CUcontext *handle, bool primary)
{
    uint64_t free_bytes = creation->before.free_bytes;
    bool is_full =
        status == CUDA_ERROR_OUT_OF_MEMORY ||
        (status == CUDA_ERROR_UNKNOWN && free_bytes && free_bytes < LARGEST_CONTEXT_BYTES);
    if (is_full && creation->device != NO_DEVICE)
        request_record_failure(&creation->call, MEMORY_DEVICE, VIA_MALLOC, creation->device, 0);
    if (status != CUDA_SUCCESS || creation->device == NO_DEVICE)
        return status;

    service_stop_at_exit();
    CUevent fence = order_make_fence(*handle);
    struct event event = call_event(&creation->call, EVENT_CONTEXT, call_clock_ns(&creation->call));
    struct usage after = usage_read(creation->device);
    shim_lock();
    struct context *context = context_add(*handle, creation->device, primary, teardown_contents);
    if (context) {
        context->fence = fence;
        arenas_note_context(context->device);
        imports_share(context->device);
        /* The device's free bytes also move as other processes come and go. */
        event.size = after.process_bytes
                         ? minus_or_zero(after.process_bytes, creation->before.process_bytes)
                         : minus_or_zero(creation->before.free_bytes, after.free_bytes);
        event.size = usage_cap(context->device, event.size, &after);
        event.addr = (uintptr_t)context->handle;
        event.device = context->device;
        context->driver_bytes += event.size;
        devices[context->device].driver_bytes += event.size;
        recorder_put(&event);
        usage_put(context->device, &after);
    }
    shim_unlock();
    return status;
}

/* Creating a context on a nearly full device can also fail with CUDA_ERROR_UNKNOWN. */
#define RETRYING_CREATE(device, call) RETRYING_ON(CUDA_ERROR_UNKNOWN, device, call)

#define CREATING(out, device, call)                                                       \
    ({                                                                                    \
        struct creation creation_ = creation_begin(device);                               \
        creation_finish(&creation_, RETRYING_CREATE(creation_.device, call), out, false); \
    })

CUresult hooked_ctx_create(REAL(cuCtxCreate_v2) real, CUcontext *out, unsigned flags,
                           CUdevice device)
{
    return CREATING(out, device, real(out, flags, device));
}

CUresult hooked_ctx_create_v3(REAL(cuCtxCreate_v3) real, CUcontext *out,
                              CUexecAffinityParam *affinities, int count, unsigned flags,
                              CUdevice device)
{
    return CREATING(out, device, real(out, affinities, count, flags, device));
}

CUresult hooked_ctx_create_v4(REAL(cuCtxCreate_v4) real, CUcontext *out, CUctxCreateParams *extras,
                              unsigned flags, CUdevice device)
{
    return CREATING(out, device, real(out, extras, flags, device));
}

static void finish_closing(struct context *context, bool died)
{
    if (!context)
        return;
    shim_lock();
    context_finish_closing(context, died);
    shim_unlock();
}

CUresult hooked_ctx_destroy(REAL(cuCtxDestroy_v2) real, CUcontext handle)
{
    shim_lock();
    struct context *context = context_of(handle);
    if (context && (context->primary || context->closing))
        context = NULL; /* the driver refuses */
    if (context)
        context_close(context);
    shim_unlock();
    CUresult status = real(handle);
    finish_closing(context, status == CUDA_SUCCESS);
    return status;
}

CUresult hooked_ctx_attach(REAL(cuCtxAttach) real, CUcontext *out, unsigned flags)
{
    CUresult status = real(out, flags);
    shim_lock();
    struct context *context = status == CUDA_SUCCESS ? context_of(*out) : NULL;
    if (context)
        context->attaches++;
    shim_unlock();
    return status;
}

/* The last detach destroys the context, and PyCUDA ends its contexts this way. */
CUresult hooked_ctx_detach(REAL(cuCtxDetach) real, CUcontext handle)
{
    shim_lock();
    struct context *context = context_of(handle);
    bool last = !context || context->attaches == 0;
    if (!last)
        context->attaches--;
    shim_unlock();
    return last ? hooked_ctx_destroy(real, handle) : real(handle);
}

static void lock_lifetime(CUdevice device)
{
    shim_holds++;
    pthread_mutex_lock(&devices[device].lifetime);
}

static void unlock_lifetime(CUdevice device)
{
    pthread_mutex_unlock(&devices[device].lifetime);
    shim_holds--;
}

static bool primary_is_known(CUdevice device)
{
    shim_lock();
    bool known = context_primary(device);
    shim_unlock();
    return known;
}

static bool primary_is_active(CUdevice device, bool if_unknown)
{
    unsigned flags;
    int active;
    bool known = driver.cuDevicePrimaryCtxGetState(device, &flags, &active) == CUDA_SUCCESS;
    return known ? active : if_unknown;
}

static struct context *close_primary(CUdevice device)
{
    shim_lock();
    struct context *context = context_primary(device);
    if (context)
        context_close(context);
    shim_unlock();
    return context;
}

/* A green context retains the primary one internally, so its end can be the last release. */
static bool primary_died_unhooked(CUdevice device)
{
    return primary_is_known(device) && !primary_is_active(device, true);
}

static void teardown_primary_if_inactive(CUdevice device)
{
    if (primary_died_unhooked(device))
        finish_closing(close_primary(device), true);
}

CUresult hooked_primary_retain(REAL(cuDevicePrimaryCtxRetain) real, CUcontext *out, CUdevice device)
{
    if (!device_in_range(device))
        return real(out, device);
    /* Walking the stack may need the loader's lock, so it comes before ours. */
    process_activate();
    struct creation creation = {call_begin_request(), device, {0}};
    if (!primary_is_known(device))
        creation = creation_begin(device);

    lock_lifetime(device);
    teardown_primary_if_inactive(device);
    CUresult status = RETRYING_CREATE(device, real(out, device));
    devices[device].primary_retains += status == CUDA_SUCCESS;
    if (!primary_is_known(device))
        creation_finish(&creation, status, out, true);
    unlock_lifetime(device);
    return status;
}

/* Our count only spares an early release the wait for other threads. The driver's state decides. */
CUresult hooked_primary_release(REAL(cuDevicePrimaryCtxRelease_v2) real, CUdevice device)
{
    if (!device_in_range(device))
        return real(device);
    int *retains = &devices[device].primary_retains;
    lock_lifetime(device);
    struct context *context = *retains <= 1 ? close_primary(device) : NULL;
    CUresult status = real(device);
    *retains -= status == CUDA_SUCCESS && *retains > 0;
    bool died = status == CUDA_SUCCESS && !primary_is_active(device, *retains > 0);
    finish_closing(died && !context ? close_primary(device) : context, died);
    unlock_lifetime(device);
    return status;
}

CUresult hooked_primary_reset(REAL(cuDevicePrimaryCtxReset_v2) real, CUdevice device)
{
    if (!device_in_range(device))
        return real(device);
    lock_lifetime(device);
    struct context *context = close_primary(device);
    CUresult status = real(device);
    finish_closing(context, status == CUDA_SUCCESS || !primary_is_active(device, true));
    unlock_lifetime(device);
    return status;
}

CUresult hooked_green_destroy(REAL(cuGreenCtxDestroy) real, CUgreenCtx green)
{
    CUresult status = real(green);
    for (int device = 0; device < MAX_DEVICES; device++) {
        if (!primary_died_unhooked(device))
            continue;
        lock_lifetime(device);
        teardown_primary_if_inactive(device);
        unlock_lifetime(device);
    }
    return status;
}
