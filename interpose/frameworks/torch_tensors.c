#include "interpose/frameworks/torch_tensors.h"

#include <stdlib.h>

#include "base/log.h"
#include "interpose/core/allocations.h"
#include "interpose/core/arena_blocks.h"
#include "interpose/core/state/capture.h"
#include "interpose/core/stream_waits.h"
#include "interpose/cuda/wrap_pooled.h"
#include "interpose/frameworks/torch.h"
#include "interpose/frameworks/torch_stats.h"
#include "interpose/process/lock.h"
#include "interpose/process/process.h"
#include "pool/list.h"

/* A tensor that other streams use (Tensor.record_stream). Its free waits until they are done. */
struct recorded_tensor {
    uint64_t addr;
    struct use *uses; /* until PyTorch frees it */
    size_t uses_left;
};

struct use {
    struct stream_wait wait;
    struct use *next; /* of the tensor, and then in `without_event` */
    struct recorded_tensor *tensor;
    CUstream stream;
};

/* Under the shim's lock, but `pending_uses` may be tested without it. */
static struct addr_map recorded_tensors = ADDR_MAP_OF(struct recorded_tensor *);
static struct use *without_event; /* uses of freed tensors that have no event yet */
static struct addr_map queues = STREAM_QUEUES_EMPTY;
static atomic_size_t pending_uses; /* uses of freed tensors that haven't ended */

/* One change to PyTorch's statistics: counted under the lock, and reported once that is dropped. */
struct tensor_change {
    int device;
    int64_t size; /* negative for a free */
    int64_t allocated, reserved;
};

static void count(void *data)
{
    struct tensor_change *change = data;
    const struct torch_stats *stats =
        torch_stats_count(change->device, llabs(change->size), change->size < 0 ? -1 : 1);
    change->allocated = stats->of[ALLOCATED_BYTES][ALL_SIZES].current;
    change->reserved = stats->of[RESERVED_BYTES][ALL_SIZES].current;
}

static void report(const struct tensor_change *change, uint64_t addr)
{
    torch_tell_profiler((void *)addr, change->size, change->allocated, change->reserved,
                        (union torch_device){{TORCH_DEVICE_CUDA, (int8_t)change->device}});
}

static void free_and_unlock(const struct call *call, struct allocation *entry)
{
    if (!entry || !allocation_is_in_arena(entry)) { /* cudaDeviceReset has freed it */
        shim_unlock();
        return;
    }
    uint64_t addr = addr_map_key(entry);
    struct tensor_change change = {.device = entry->device, .size = -(int64_t)entry->size};
    count(&change);
    arena_free_entry(entry, call);
    shim_unlock();
    report(&change, addr);
}

static void free_now(uint64_t addr)
{
    struct call call = call_begin();
    free_and_unlock(&call, allocation_lock(addr));
}

static bool record_event(struct use *use)
{
    const struct context *context = context_primary(use->wait.device);
    if (!context || context->closing || driver.cuCtxPushCurrent_v2(context->handle) != CUDA_SUCCESS)
        return false;
    CUresult status = stream_wait_add(&queues, &use->wait, context, use->stream);
    driver_pop_context();
    return status == CUDA_SUCCESS;
}

/* Not during a capture, which would record the events into its graph. */
static bool poll_uses(struct stream_wait **done)
{
    if (captures_are_open())
        return false;
    for (struct use **link = &without_event; *link;) {
        if (record_event(*link))
            *link = (*link)->next;
        else
            link = &(*link)->next;
    }
    return stream_waits_poll(&queues, NO_DEVICE, done);
}

/* Frees the tensors that no stream uses any more. Returns whether waiting would end more uses. */
static bool free_completed(void)
{
    struct stream_wait *done = NULL;
    shim_lock();
    bool in_flight = poll_uses(&done);
    while (done) {
        struct use *use = HOLDER_OF(done, struct use, wait);
        done = done->next;
        if (--use->tensor->uses_left == 0) {
            /* After cudaDeviceReset, the address may be another block's. */
            bool exists = context_with_id(use->wait.context_id);
            shim_unlock();
            if (exists)
                free_now(use->tensor->addr);
            free(use->tensor);
            shim_lock();
        }
        pending_uses--;
        free(use);
    }
    shim_unlock();
    return in_flight;
}

/* Polls, since another thread may destroy an event at any moment. */
void tensors_wait_for_uses(void)
{
    while (free_completed()) {
        shim_lock();
        shim_pause();
        shim_unlock();
    }
}

CUresult tensors_alloc(int device, uint64_t size, void **out)
{
    if (!process_is_active())
        return CUDA_ERROR_INVALID_CONTEXT;
    if (UNLIKELY(pending_uses))
        free_completed();
    struct tensor_change change = {.device = device, .size = (int64_t)size};
    CUdeviceptr addr = 0;
    CUresult status = pooled_alloc_tensor(device, &addr, size, count, &change);
    if (UNLIKELY(status == CUDA_ERROR_OUT_OF_MEMORY) && pending_uses) {
        tensors_wait_for_uses();
        status = pooled_alloc_tensor(device, &addr, size, count, &change);
    }
    if (status == CUDA_SUCCESS)
        report(&change, addr);
    *out = (void *)addr;
    return status;
}

/* Under all locks. */
static void defer_free(uint64_t addr)
{
    struct recorded_tensor **slot = addr_map_get(&recorded_tensors, addr);
    if (slot) {
        for (struct use *use = (*slot)->uses, *next; use; use = next) {
            next = use->next;
            use->next = without_event;
            without_event = use;
            pending_uses++;
        }
        addr_map_remove(&recorded_tensors, slot);
    }
}

void tensors_free(void *tensor)
{
    if (!process_is_active()) /* a forked child, which has none of the memory */
        return;
    struct call call = call_begin();
    struct allocation *entry = allocation_lock((uintptr_t)tensor);
    if (LIKELY(!recorded_tensors.count || !addr_map_get(&recorded_tensors, (uintptr_t)tensor))) {
        free_and_unlock(&call, entry);
        return;
    }
    shim_lock_cover(NO_DEVICE);
    defer_free((uintptr_t)tensor);
    shim_unlock();
    free_completed();
}

static bool add_use(uint64_t addr, CUstream stream, int device)
{
    struct recorded_tensor **slot = addr_map_put(&recorded_tensors, addr);
    if (!slot || (!*slot && !(*slot = calloc(1, sizeof **slot))))
        return false;
    struct recorded_tensor *tensor = *slot;
    tensor->addr = addr;
    for (const struct use *use = tensor->uses; use; use = use->next)
        if (use->stream == stream && use->wait.device == device)
            return true;
    struct use *use = malloc(sizeof *use);
    if (!use)
        return false;
    *use = (struct use){{.device = device}, tensor->uses, tensor, stream};
    tensor->uses = use;
    tensor->uses_left++;
    return true;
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
