/* Contexts: primary and made, each thread's stack of them, and peer access. */
#include <string.h>

#include "tests/simgpu/memory.h"
#include "tests/simgpu/queue.h"

enum { MAX_STACK_DEPTH = 64, DEFAULT_STACK_BYTES = 1024 };

static struct CUctx_st contexts[MAX_CONTEXTS]; /* the primary ones first, by device */
static uint64_t last_id;
static __thread CUcontext stack[MAX_STACK_DEPTH + 1]; /* stack[0] stays NULL */
static __thread int depth;

static bool is_handle(CUcontext ctx)
{
    return (uintptr_t)ctx - (uintptr_t)contexts < sizeof contexts;
}

static CUresult check_alive(CUcontext ctx)
{
    if (!is_handle(ctx))
        return CUDA_ERROR_INVALID_CONTEXT;
    return ctx->active ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

CUresult context_check(CUcontext ctx)
{
    TRY(check_alive(ctx));
    return ctx->fault;
}

CUresult context_current(CUcontext *out)
{
    return context_check(*out = stack[depth]);
}

bool context_reaches(CUcontext from, CUcontext owner)
{
    return from == owner || from->reaches[owner - contexts];
}

static CUresult activate(CUcontext ctx, CUdevice device)
{
    TRY(device_charge(device, config.context_bytes));
    ctx->device = device;
    ctx->id = ++last_id;
    ctx->charged_bytes = config.context_bytes;
    ctx->has_local_memory = false;
    ctx->limits[CU_LIMIT_STACK_SIZE] = DEFAULT_STACK_BYTES;
    ctx->legacy_stream = stream_create(ctx, CU_STREAM_DEFAULT);
    ctx->fault = CUDA_SUCCESS;
    ctx->active = true;
    return CUDA_SUCCESS;
}

static void deactivate(CUcontext ctx)
{
    if (ctx->active)
        queue_wait_context(ctx);
    if (!ctx->active)
        return;
    ctx->active = false;
    queue_abandon(ctx);
    objects_destroy_all(ctx);
    allocations_destroy_all(ctx);
    device_refund(ctx->device, ctx->charged_bytes);
    memset(ctx->reaches, 0, sizeof ctx->reaches);
    for (size_t i = 0; i < COUNT_OF(contexts); i++)
        contexts[i].reaches[ctx - contexts] = false;
}

API(cuDevicePrimaryCtxRetain, 7000, CUcontext *out, CUdevice device)
{
    ENTER();
    REQUIRE(out);
    TRY(device_check(device));
    CUcontext ctx = &contexts[device];
    if (!ctx->active)
        TRY(activate(ctx, device));
    ctx->retains++;
    *out = ctx;
    return CUDA_SUCCESS;
}

API(cuDevicePrimaryCtxRelease_v2, 11000, CUdevice device)
{
    ENTER();
    TRY(device_check(device));
    if (contexts[device].retains == 0)
        return CUDA_ERROR_INVALID_CONTEXT;
    if (--contexts[device].retains == 0)
        deactivate(&contexts[device]);
    return CUDA_SUCCESS;
}
VARIANT(cuDevicePrimaryCtxRelease, 7000, cuDevicePrimaryCtxRelease_v2, (device), CUdevice device)

/* All that is modelled of a green context is that it retains its device's primary one. */
API(cuGreenCtxCreate, 12040, CUgreenCtx *out, CUdevResourceDesc resources, CUdevice device,
    unsigned flags)
{
    return cuDevicePrimaryCtxRetain((CUcontext *)out, device);
}

API(cuGreenCtxDestroy, 12040, CUgreenCtx green)
{
    REQUIRE(green);
    return cuDevicePrimaryCtxRelease_v2(((CUcontext)green)->device);
}

API(cuDevicePrimaryCtxReset_v2, 11000, CUdevice device)
{
    ENTER();
    TRY(device_check(device));
    deactivate(&contexts[device]);
    return CUDA_SUCCESS;
}
VARIANT(cuDevicePrimaryCtxReset, 7000, cuDevicePrimaryCtxReset_v2, (device), CUdevice device)

API(cuDevicePrimaryCtxGetState, 7000, CUdevice device, unsigned *flags, int *active)
{
    ENTER();
    REQUIRE(flags && active);
    TRY(device_check(device));
    *flags = contexts[device].flags;
    *active = contexts[device].active;
    return CUDA_SUCCESS;
}

API(cuDevicePrimaryCtxSetFlags_v2, 11000, CUdevice device, unsigned flags)
{
    ENTER();
    TRY(device_check(device));
    contexts[device].flags = flags;
    return CUDA_SUCCESS;
}

API(cuCtxCreate_v2, 3020, CUcontext *out, unsigned flags, CUdevice device)
{
    ENTER();
    REQUIRE(out && depth < MAX_STACK_DEPTH);
    TRY(device_check(device));
    for (CUcontext ctx = &contexts[MAX_DEVICES]; is_handle(ctx); ctx++) {
        if (!ctx->active) {
            if (activate(ctx, device) != CUDA_SUCCESS)
                return CUDA_ERROR_UNKNOWN; /* what a real device that is full gives here */
            ctx->flags = flags;
            *out = stack[++depth] = ctx;
            return CUDA_SUCCESS;
        }
    }
    return CUDA_ERROR_OUT_OF_MEMORY;
}
VARIANT(cuCtxCreate_v3, 11040, cuCtxCreate_v2, (out, flags, device), CUcontext *out,
        CUexecAffinityParam *affinities, int count, unsigned flags, CUdevice device)
VARIANT(cuCtxCreate_v4, 12050, cuCtxCreate_v2, (out, flags, device), CUcontext *out,
        CUctxCreateParams *parameters, unsigned flags, CUdevice device)

API(cuCtxDestroy_v2, 4000, CUcontext ctx)
{
    ENTER();
    REQUIRE(ctx);
    if (check_alive(ctx) != CUDA_SUCCESS || ctx < &contexts[MAX_DEVICES])
        return CUDA_ERROR_INVALID_CONTEXT;
    deactivate(ctx);
    if (stack[depth] == ctx)
        depth--;
    return CUDA_SUCCESS;
}
VARIANT(cuCtxDestroy, 2000, cuCtxDestroy_v2, (ctx), CUcontext ctx)

API(cuCtxGetCurrent, 4000, CUcontext *out)
{
    ENTER_UNLOCKED();
    REQUIRE(out);
    *out = stack[depth];
    return CUDA_SUCCESS;
}

API(cuCtxSetCurrent, 4000, CUcontext ctx)
{
    ENTER_UNLOCKED();
    if (ctx && !is_handle(ctx))
        return CUDA_ERROR_INVALID_CONTEXT;
    if (depth > 0)
        depth--;
    if (ctx)
        stack[++depth] = ctx;
    return CUDA_SUCCESS;
}

API(cuCtxPushCurrent_v2, 4000, CUcontext ctx)
{
    ENTER_UNLOCKED();
    REQUIRE(is_handle(ctx) && depth < MAX_STACK_DEPTH);
    stack[++depth] = ctx;
    return CUDA_SUCCESS;
}

API(cuCtxPopCurrent_v2, 4000, CUcontext *out)
{
    ENTER_UNLOCKED();
    if (out)
        *out = stack[depth];
    if (depth == 0)
        return CUDA_ERROR_INVALID_CONTEXT;
    depth--;
    return CUDA_SUCCESS;
}

/* For calls where NULL means the current context. */
#define ENTER_CONTEXT_QUERY(ctx)          \
    ENTER();                              \
    REQUIRE(out);                         \
    (ctx) = (ctx) ? (ctx) : stack[depth]; \
    TRY(check_alive(ctx))

API(cuCtxGetDevice_v2, 13000, CUdevice *out, CUcontext ctx)
{
    ENTER_CONTEXT_QUERY(ctx);
    *out = ctx->device;
    return CUDA_SUCCESS;
}
VARIANT(cuCtxGetDevice, 2000, cuCtxGetDevice_v2, (out, NULL), CUdevice *out)

API(cuCtxGetId, 12000, CUcontext ctx, unsigned long long *out)
{
    ENTER_UNLOCKED();
    REQUIRE(out);
    ctx = ctx ? ctx : stack[depth];
    TRY(context_check(ctx));
    *out = ctx->id;
    return CUDA_SUCCESS;
}

API(cuCtxGetFlags, 7000, unsigned *out)
{
    ENTER();
    USE_CURRENT_CONTEXT();
    *out = ctx->flags;
    return CUDA_SUCCESS;
}

API(cuCtxSetFlags, 12010, unsigned flags)
{
    ENTER();
    USE_CURRENT_CONTEXT();
    ctx->flags = flags;
    return CUDA_SUCCESS;
}

API(cuCtxGetApiVersion, 3020, CUcontext ctx, unsigned *out)
{
    ENTER_CONTEXT_QUERY(ctx);
    *out = 3020;
    return CUDA_SUCCESS;
}

API(cuCtxGetLimit, 3010, size_t *out, CUlimit limit)
{
    ENTER();
    USE_CURRENT_CONTEXT();
    REQUIRE(out && limit < CU_LIMIT_MAX);
    *out = ctx->limits[limit];
    return CUDA_SUCCESS;
}

/* Raising the heap's size takes that much from the device. A lower stack size gives local memory
 * back. */
API(cuCtxSetLimit, 3010, CUlimit limit, size_t value)
{
    ENTER();
    USE_CURRENT_CONTEXT();
    REQUIRE(limit < CU_LIMIT_MAX);
    if (limit == CU_LIMIT_MALLOC_HEAP_SIZE) {
        uint64_t growth = minus_or_zero(value, ctx->limits[limit]);
        TRY(device_charge(ctx->device, growth));
        ctx->charged_bytes += growth;
    }
    if (limit == CU_LIMIT_STACK_SIZE && value < ctx->limits[limit] && ctx->has_local_memory) {
        device_refund(ctx->device, config.launch_bytes);
        ctx->charged_bytes -= config.launch_bytes;
        ctx->has_local_memory = false;
    }
    ctx->limits[limit] = value;
    return CUDA_SUCCESS;
}

/* Takes no lock on an idle context: the lock would hide the shim's races from ThreadSanitizer. */
API(cuCtxSynchronize_v2, 13000, CUcontext ctx)
{
    ENTER_UNLOCKED();
    ctx = ctx ? ctx : stack[depth];
    TRY(context_check(ctx));
    if (ctx->unfinished || ctx->captures || pools_have_spare_memory) {
        LOCK();
        TRY(capture_check_context(ctx));
        queue_wait_context(ctx);
        pools_release_spare_memory();
    }
    return ctx->fault;
}
VARIANT(cuCtxSynchronize, 2000, cuCtxSynchronize_v2, (NULL), void)

API(cuCtxEnablePeerAccess, 4000, CUcontext peer, unsigned flags)
{
    ENTER();
    USE_CURRENT_CONTEXT();
    REQUIRE(flags == 0);
    TRY(check_alive(peer));
    if (peer->device == ctx->device)
        return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
    if (context_reaches(ctx, peer))
        return CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
    ctx->reaches[peer - contexts] = true;
    return CUDA_SUCCESS;
}

API(cuCtxDisablePeerAccess, 4000, CUcontext peer)
{
    ENTER();
    USE_CURRENT_CONTEXT();
    TRY(check_alive(peer));
    if (!ctx->reaches[peer - contexts])
        return CUDA_ERROR_PEER_ACCESS_NOT_ENABLED;
    ctx->reaches[peer - contexts] = false;
    return CUDA_SUCCESS;
}
