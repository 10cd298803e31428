/* Copies, fills and stream waits. Swapping, deferred frees and the idle release need to see them.
 */
#include "interpose/core/allocations.h"
#include "interpose/core/reclaim.h"
#include "interpose/core/state/order.h"
#include "interpose/cuda/handlers.h"
#include "interpose/memory/address.h"
#include "interpose/swap/swap.h"

static struct work work_of_upload(CUdeviceptr to, const void *from, size_t bytes)
{
    return (struct work){.addrs = {to, (uintptr_t)from}, .upload = from, .upload_bytes = bytes};
}

#define WORK_OF_BOX(box) ((box) ? work_on((box)->dstDevice, (box)->srcDevice) : work_on(0, 0))

static struct work with_signature(struct work work, void *function)
{
    work.signature = (uintptr_t)function;
    return work;
}

static void share_if_foreign(CUdeviceptr addr, CUcontext copier)
{
    CUdeviceptr base = address_base(addr);
    shim_lock();
    const struct allocation *entry = allocation_at(BY_ADDRESS, base);
    if (entry && entry->pooled && entry->state == STATE_LIVE && entry->memory == MEMORY_DEVICE &&
        entry->context->handle != copier && (entry->block->hit || allocation_is_in_arena(entry)))
        order_share(entry->context);
    shim_unlock();
}

/* A copy reaches another context's memory without peer access, so no barrier holds it back from a
 * reused block. `stream` is NULL for the default streams. */
static void order_copy(struct work work, CUstream stream)
{
    shim_lock();
    bool several_contexts = contexts && contexts->next;
    shim_unlock();
    if (!several_contexts)
        return;
    CUcontext copier = driver_current();
    if (stream)
        driver.cuStreamGetCtx(stream, &copier);
    for (size_t i = 0; i < COUNT_OF(work.addrs); i++)
        if (work.addrs[i])
            share_if_foreign(work.addrs[i], copier);
    shim_lock();
    for (struct context *other = contexts; other && work.opaque;) {
        uint64_t id = other->id;
        if (other->handle != copier)
            order_share(other);
        other = context_after(id);
    }
    shim_unlock();
}

/* A call's stream is its first or its last argument, if it has one. */
#define AS_STREAM(type, name) _Generic((name), CUstream : (name), default : NULL)
#define STREAM_AMONG(...)                                      \
    ({                                                         \
        CUstream all_[] = {FOR_TYPES(AS_STREAM, __VA_ARGS__)}; \
        all_[0] ? all_[0] : all_[COUNT_OF(all_) - 1];          \
    })

#define DEFINE_COPY(unused, symbol, work, ...)                                          \
    CUresult hooked_##symbol(REAL(symbol) real, PARAMETERS(__VA_ARGS__))                \
    {                                                                                   \
        order_before_launch();                                                          \
        if (UNLIKELY(atomic_load_explicit(&frees_were_deferred, memory_order_relaxed))) \
            order_copy(work, STREAM_AMONG(__VA_ARGS__));                                \
        return SUBMITTING(with_signature(work, real), real(ARGUMENTS(__VA_ARGS__)));    \
    }
COPY_CALLS(DEFINE_COPY, )

#define DEFINE_WAIT(unused, symbol, no_work, ...)                        \
    CUresult hooked_##symbol(REAL(symbol) real, PARAMETERS(__VA_ARGS__)) \
    {                                                                    \
        order_before_launch();                                           \
        return GATED(real(ARGUMENTS(__VA_ARGS__)));                      \
    }
WAIT_CALLS(DEFINE_WAIT, )
