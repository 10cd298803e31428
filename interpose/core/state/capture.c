#include "interpose/core/state/capture.h"

#include "base/clock.h"
#include "interpose/process/lock.h"

/* cuCtxSynchronize invalidates a capture only as it enters the driver, and may then block for ever
 * on a persistent kernel. So a new capture waits only long enough for a descheduled thread to get
 * into that call. */
#define SYNC_ENTRY_NS (100 * NS_PER_MS)

struct capture {
    const struct context *context;
    unsigned count; /* above 1 while another thread's end hasn't been noted yet */
};

atomic_uint open_captures;
static struct addr_map captures = ADDR_MAP_OF(struct capture);

/* The legacy stream can't capture, so in a call that works NULL is the thread's own stream. */
static CUstream resolve_stream(CUstream stream)
{
    return stream ? stream : CU_STREAM_PER_THREAD;
}

static uint64_t key_of(CUstream stream)
{
    if (resolve_stream(stream) != CU_STREAM_PER_THREAD)
        return (uintptr_t)stream;
    return (uintptr_t)pthread_self() ^ (uintptr_t)driver_current() << 1;
}

static bool a_sync_may_be_entering(void)
{
    const struct context *context = contexts;
    while (context && !(context->syncs_in_progress > 0 && context->has_new_sync))
        context = context->next;
    return context;
}

void capture_before_begin(void)
{
    shim_lock();
    open_captures++;
    uint64_t deadline_ns = clock_now_ns() + SYNC_ENTRY_NS;
    while (a_sync_may_be_entering() && clock_now_ns() < deadline_ns)
        shim_pause();
    for (struct context *context = contexts; context; context = context->next)
        context->has_new_sync = false;
    shim_unlock();
}

CUresult capture_after_begin(CUstream stream, CUresult status)
{
    CUcontext current = driver_current();
    uint64_t key = key_of(stream);
    shim_lock();
    struct capture *capture = status == CUDA_SUCCESS ? addr_map_put(&captures, key) : NULL;
    if (capture) {
        capture->context = context_of(current);
        capture->count++;
    } else if (status != CUDA_SUCCESS) {
        open_captures--;
    }
    shim_unlock();
    return status;
}

void capture_after_end(CUstream stream)
{
    uint64_t key = key_of(stream);
    shim_lock();
    struct capture *capture = addr_map_get(&captures, key);
    if (capture) {
        open_captures--;
        if (--capture->count == 0)
            addr_map_remove(&captures, capture);
    }
    shim_unlock();
}

bool capture_is_tracked(CUstream stream)
{
    shim_lock();
    bool noted = addr_map_get(&captures, (uintptr_t)stream);
    shim_unlock();
    return noted;
}

bool capture_has_stopped(CUstream stream)
{
    CUstreamCaptureStatus state;
    return driver.cuStreamIsCapturing(resolve_stream(stream), &state) == CUDA_SUCCESS &&
           state == CU_STREAM_CAPTURE_STATUS_NONE;
}

void captures_teardown(const struct context *context)
{
    size_t cursor = 0;
    for (struct capture *capture; (capture = addr_map_next(&captures, &cursor));) {
        if (capture->context == context) {
            open_captures -= capture->count;
            addr_map_remove(&captures, capture);
            cursor--;
        }
    }
}

void captures_atfork_child(void)
{
    open_captures = 0;
    captures = ADDR_MAP_OF(struct capture);
}
