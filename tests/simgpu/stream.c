/* Streams and events. */
#include "base/clock.h"
#include "tests/simgpu/memory.h"
#include "tests/simgpu/queue.h"

struct CUevent_st {
    struct object object;
    uint64_t number;     /* of the operation that it stands for */
    uint64_t capture_id; /* if it was last recorded in a capture */
    uint64_t recorded_ns;
};

static void finish_stream(void *stream)
{
    capture_leave(stream);
}

CUstream stream_create(CUcontext ctx, unsigned flags)
{
    static uint64_t last_id;
    CUstream stream = object_create(STREAM, sizeof *stream, ctx, finish_stream);
    stream->flags = flags;
    stream->id = ++last_id;
    return stream;
}

static CUstream per_thread_stream(CUcontext ctx)
{
    static __thread struct {
        uint64_t context_id;
        CUstream stream;
    } own[MAX_CONTEXTS];
    size_t slot = (uintptr_t)ctx / sizeof *ctx % MAX_CONTEXTS;
    if (own[slot].context_id != ctx->id) {
        own[slot].context_id = ctx->id;
        own[slot].stream = stream_create(ctx, CU_STREAM_DEFAULT);
    }
    return own[slot].stream;
}

CUresult stream_resolve(CUstream *stream)
{
    if (*stream && *stream != CU_STREAM_LEGACY && *stream != CU_STREAM_PER_THREAD) {
        TRY(object_check(*stream, STREAM));
        return context_check((*stream)->object.ctx);
    }
    USE_CURRENT_CONTEXT();
    *stream = *stream == CU_STREAM_PER_THREAD ? per_thread_stream(ctx) : ctx->legacy_stream;
    return CUDA_SUCCESS;
}

CUresult stream_submit(CUstream stream, const struct operation *operation)
{
    CUcontext ctx = stream->object.ctx;
    if (stream->capture)
        return capture_append(stream->capture, operation);
    if (stream == ctx->legacy_stream)
        TRY(capture_check_legacy_use(ctx));
    queue_submit(ctx, stream, operation);
    return CUDA_SUCCESS;
}

CUresult stream_wait(CUstream stream)
{
    CUcontext ctx = stream->object.ctx;
    TRY(capture_check_stream(stream));
    TRY(stream_submit(stream, &(struct operation){.kind = OP_MARK}));
    queue_wait(stream->last_number);
    pools_release_spare_memory();
    return ctx->fault;
}

static CUresult take_slot(CUcontext ctx, bool for_event)
{
    if (config.slab_objects && ctx->slab_used[for_event] == ctx->slab_slots[for_event]) {
        TRY(device_charge(ctx->device, DEVICE_PAGE));
        ctx->charged_bytes += DEVICE_PAGE;
        ctx->slab_slots[for_event] += config.slab_objects;
    }
    ctx->slab_used[for_event]++;
    return CUDA_SUCCESS;
}

API(cuStreamCreate, 2000, CUstream *out, unsigned flags)
{
    ENTER();
    USE_CURRENT_CONTEXT();
    REQUIRE(out && flags <= CU_STREAM_NON_BLOCKING);
    TRY(take_slot(ctx, false));
    *out = stream_create(ctx, flags);
    return CUDA_SUCCESS;
}
VARIANT(cuStreamCreateWithPriority, 5050, cuStreamCreate, (out, flags), CUstream *out,
        unsigned flags, int priority)

API(cuCtxGetStreamPriorityRange, 5050, int *least, int *greatest)
{
    ENTER();
    if (least)
        *least = 0;
    if (greatest)
        *greatest = 0;
    return CUDA_SUCCESS;
}

API(cuStreamDestroy_v2, 4000, CUstream stream)
{
    ENTER();
    TRY(object_check(stream, STREAM));
    capture_leave(stream);
    stream->object.ctx->slab_used[false]--;
    object_destroy(stream);
    return CUDA_SUCCESS;
}

#define ENTER_STREAM() \
    ENTER();           \
    TRY(stream_resolve(&stream))

API(cuStreamSynchronize, 2000, CUstream stream)
{
    ENTER_STREAM();
    return stream_wait(stream);
}
VARIANT(cuStreamSynchronize_ptsz, 7000, cuStreamSynchronize, (OWN(stream)), CUstream stream)

API(cuStreamQuery, 2000, CUstream stream)
{
    ENTER_STREAM();
    TRY(capture_check_stream(stream));
    return queue_is_finished(stream->last_number) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}
VARIANT(cuStreamQuery_ptsz, 7000, cuStreamQuery, (OWN(stream)), CUstream stream)

API(cuStreamGetCtx, 9020, CUstream stream, CUcontext *out)
{
    ENTER_STREAM();
    *out = stream->object.ctx;
    return CUDA_SUCCESS;
}
VARIANT(cuStreamGetCtx_ptsz, 9020, cuStreamGetCtx, (OWN(stream), out), CUstream stream,
        CUcontext *out)

API(cuStreamGetId, 12000, CUstream stream, unsigned long long *out)
{
    ENTER_STREAM();
    *out = stream->id;
    return CUDA_SUCCESS;
}

API(cuLaunchHostFunc, 10000, CUstream stream, CUhostFn function, void *user)
{
    ENTER_STREAM();
    REQUIRE(function);
    return stream_submit(stream,
                         &(struct operation){.kind = OP_HOST, .function = function, .user = user});
}
VARIANT(cuLaunchHostFunc_ptsz, 10000, cuLaunchHostFunc, (OWN(stream), function, user),
        CUstream stream, CUhostFn function, void *user)

API(cuEventCreate, 2000, CUevent *out, unsigned flags)
{
    ENTER();
    USE_CURRENT_CONTEXT();
    REQUIRE(out);
    TRY(take_slot(ctx, true));
    *out = object_create(EVENT, sizeof **out, ctx, NULL);
    return CUDA_SUCCESS;
}

#define ENTER_EVENT() \
    ENTER();          \
    TRY(object_check(event, EVENT))

API(cuEventDestroy_v2, 4000, CUevent event)
{
    ENTER_EVENT();
    event->object.ctx->slab_used[true]--;
    object_destroy(event);
    return CUDA_SUCCESS;
}

API(cuEventRecord, 2000, CUevent event, CUstream stream)
{
    ENTER_EVENT();
    TRY(stream_resolve(&stream));
    if (event->object.ctx != stream->object.ctx)
        return CUDA_ERROR_INVALID_HANDLE;
    TRY(stream_submit(stream, &(struct operation){.kind = OP_MARK}));
    event->number = stream->last_number;
    event->capture_id = stream->capture ? capture_id(stream->capture) : 0;
    event->recorded_ns = clock_now_ns();
    return CUDA_SUCCESS;
}
VARIANT(cuEventRecord_ptsz, 7000, cuEventRecord, (event, OWN(stream)), CUevent event,
        CUstream stream)

API(cuStreamWaitEvent, 3020, CUstream stream, CUevent event, unsigned flags)
{
    ENTER_EVENT();
    TRY(stream_resolve(&stream));
    if (!event->capture_id)
        return stream_submit(stream, &(struct operation){.after_number = event->number});
    capture_join(stream, event->capture_id);
    return CUDA_SUCCESS;
}
VARIANT(cuStreamWaitEvent_ptsz, 7000, cuStreamWaitEvent, (OWN(stream), event, flags),
        CUstream stream, CUevent event, unsigned flags)

API(cuEventQuery, 2000, CUevent event)
{
    ENTER_EVENT();
    TRY(context_check(event->object.ctx));
    return queue_is_finished(event->number) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

API(cuEventSynchronize, 2000, CUevent event)
{
    ENTER_EVENT();
    CUcontext ctx = event->object.ctx;
    queue_wait(event->number);
    pools_release_spare_memory();
    return ctx->fault;
}

/* The time between the two calls that recorded them. */
API(cuEventElapsedTime_v2, 12080, float *out_ms, CUevent start, CUevent event)
{
    ENTER_EVENT();
    TRY(object_check(start, EVENT));
    *out_ms = (float)(int64_t)(event->recorded_ns - start->recorded_ns) / NS_PER_MS;
    return queue_is_finished(event->number) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}
VARIANT(cuEventElapsedTime, 2000, cuEventElapsedTime_v2, (out_ms, start, end), float *out_ms,
        CUevent start, CUevent end)

API(cuCtxRecordEvent, 12050, CUcontext ctx, CUevent event)
{
    ENTER_EVENT();
    TRY(context_check(ctx));
    if (event->object.ctx != ctx)
        return CUDA_ERROR_INVALID_HANDLE;
    TRY(capture_check_context(ctx));
    event->number = queue_submit(ctx, NULL, &(struct operation){.joins_context = true});
    event->capture_id = 0;
    return CUDA_SUCCESS;
}

API(cuCtxWaitEvent, 12050, CUcontext ctx, CUevent event)
{
    ENTER_EVENT();
    TRY(context_check(ctx));
    TRY(capture_check_context(ctx));
    queue_submit(ctx, NULL,
                 &(struct operation){.after_number = event->number, .fences_context = true});
    return CUDA_SUCCESS;
}
