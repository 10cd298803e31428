#include "interpose/torch_tensors.h"

#include <stdlib.h>

#include "base/log.h"
#include "interpose/allocations.h"
#include "interpose/arena_blocks.h"
#include "interpose/backend.h"
#include "interpose/capture.h"
#include "interpose/lock.h"
#include "interpose/order.h"
#include "interpose/process.h"
#include "interpose/torch.h"
#include "interpose/torch_stats.h"
#include "interpose/wrap_pooled.h"

/* Another stream's use of a tensor. */
struct use {
    struct use *next;
    CUstream stream;
    int device;
    CUevent end; /* NULL until the tensor is dropped and no capture is open */
};

/* A tensor that PyTorch has dropped, and that other streams may still be using. */
struct lingering {
    struct lingering *next;
    uint64_t addr;
    struct use *uses;
};

/* Under the shim's lock, but the first of the list may be tested without it. */
static struct addr_map used_elsewhere = ADDR_MAP_OF(struct lingering *);
static struct lingering *_Atomic lingering; /* newest first */

bool tensors_have_context(int device)
{
    CUcontext current = driver_current();
    shim_lock();
    struct context *context = context_primary(device);
    bool found = context && context->handle == current &&
                 source_pool(&context->sources[DEVICE_SOURCE]) && context->arena;
    shim_unlock();
    return found;
}

/* Called with the lock, and drops it. */
static void count_and_unlock(int device, uint64_t addr, uint64_t size, int sign)
{
    const struct torch_stats *stats = torch_stats_count(device, size, sign);
    int64_t allocated = stats->of[ALLOCATED_BYTES][ALL_SIZES].current;
    int64_t reserved = stats->of[RESERVED_BYTES][ALL_SIZES].current;
    shim_unlock();
    torch_tell_profiler((void *)addr, sign * (int64_t)size, allocated, reserved,
                        (union torch_device){{DEVICE_TYPE_CUDA, (int8_t)device}});
}

static void release(uint64_t addr)
{
    shim_lock();
    const struct allocation *entry = allocation_at(BY_ADDRESS, addr);
    if (!entry) { /* it went with its context */
        shim_unlock();
        return;
    }
    count_and_unlock(entry->device, addr, entry->size, -1);
    struct call call = call_begin();
    arena_free_without_wait(&call, addr);
}

/* Not during a capture, which would take the event for its own. */
static void record_end(struct use *use)
{
    const struct context *context = use->end ? NULL : context_primary(use->device);
    if (!context || context->closing || !(use->end = order_make_event(context->handle)))
        return;
    CUcontext handle = context->handle;
    CUresult status = driver.cuCtxPushCurrent_v2(handle); /* a default stream is the context's */
    if (status == CUDA_SUCCESS) {
        status = driver.cuEventRecord(use->end, use->stream);
        driver.cuCtxPopCurrent_v2(&handle);
    }
    if (status != CUDA_SUCCESS) {
        driver.cuEventDestroy_v2(use->end);
        use->end = NULL;
    }
}

/* Drops the uses that have ended, and returns whether that was all of them. */
static bool have_uses_ended(struct lingering *tensor)
{
    for (struct use *use = tensor->uses; use; use = use->next)
        record_end(use);
    for (struct use *use; (use = tensor->uses); free(use)) {
        if (!use->end || driver.cuEventQuery(use->end) != CUDA_SUCCESS)
            return false;
        driver.cuEventDestroy_v2(use->end);
        tensor->uses = use->next;
    }
    return true;
}

/* Takes the tensors that no stream uses any more off the list. */
static struct lingering *take_ended(void)
{
    struct lingering *first = lingering, *ended = NULL;
    for (struct lingering **link = &first, *tensor; (tensor = *link);) {
        if (have_uses_ended(tensor)) {
            *link = tensor->next;
            tensor->next = ended;
            ended = tensor;
        } else {
            link = &tensor->next;
        }
    }
    lingering = first;
    return ended;
}

static void release_ended(void)
{
    shim_lock();
    struct lingering *ended = captures_are_open() ? NULL : take_ended();
    shim_unlock();
    for (struct lingering *next; ended; ended = next) {
        next = ended->next;
        release(ended->addr);
        free(ended);
    }
}

/* Whether waiting will free another tensor: not during a capture, or after a fault. */
static bool can_wait(void)
{
    const struct use *use = lingering && !captures_are_open() ? lingering->uses : NULL;
    CUresult status = use && use->end ? driver.cuEventQuery(use->end) : CUDA_ERROR_INVALID_HANDLE;
    return status == CUDA_SUCCESS || status == CUDA_ERROR_NOT_READY;
}

/* Polls, since another thread may destroy an event at any moment. */
void tensors_wait_for_uses(void)
{
    for (bool waiting = true; waiting;) {
        release_ended();
        shim_lock();
        waiting = can_wait();
        if (waiting)
            shim_pause();
        shim_unlock();
    }
}

void *tensors_take(int device, uint64_t size)
{
    if (UNLIKELY(lingering))
        release_ended();
    CUdeviceptr addr = 0;
    CUresult status = pooled_alloc_tensor(&addr, size);
    if (UNLIKELY(status == CUDA_ERROR_OUT_OF_MEMORY) && lingering) {
        tensors_wait_for_uses();
        status = pooled_alloc_tensor(&addr, size);
    }
    if (status != CUDA_SUCCESS)
        return NULL;
    shim_lock();
    count_and_unlock(device, addr, size, 1);
    return (void *)addr;
}

/* Whether other streams use the tensor. If so, it now lingers. */
static bool linger(uint64_t addr)
{
    shim_lock();
    struct lingering **slot = used_elsewhere.count ? addr_map_get(&used_elsewhere, addr) : NULL;
    if (slot) {
        (*slot)->next = lingering;
        lingering = *slot;
        addr_map_remove(&used_elsewhere, slot);
    }
    shim_unlock();
    return slot != NULL;
}

void tensors_give(void *tensor)
{
    if (!process_is_active()) /* a forked child, which has none of the memory */
        return;
    if (UNLIKELY(linger((uintptr_t)tensor)))
        release_ended();
    else
        release((uintptr_t)tensor);
}

static bool add_use(uint64_t addr, CUstream stream, int device)
{
    struct lingering **slot = addr_map_put(&used_elsewhere, addr);
    if (!slot || (!*slot && !(*slot = calloc(1, sizeof **slot))))
        return false;
    struct lingering *tensor = *slot;
    tensor->addr = addr;
    for (const struct use *use = tensor->uses; use; use = use->next)
        if (use->stream == stream && use->device == device)
            return true;
    struct use *use = malloc(sizeof *use);
    if (use) {
        *use = (struct use){.next = tensor->uses, .stream = stream, .device = device};
        tensor->uses = use;
    }
    return use != NULL;
}

void tensors_note_use(void *tensor, CUstream stream, int device)
{
    shim_lock();
    if (!add_use((uintptr_t)tensor, stream, device)) {
        log_error("out of host memory while noting which streams use a tensor");
        abort(); /* to go on could give a wrong result */
    }
    shim_unlock();
}
