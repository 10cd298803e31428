#include "interpose/frameworks/torch_tensors.h"

#include <stdlib.h>

#include "base/log.h"
#include "interpose/core/allocations.h"
#include "interpose/core/arena_blocks.h"
#include "interpose/core/capture.h"
#include "interpose/core/order.h"
#include "interpose/cuda/wrap_pooled.h"
#include "interpose/frameworks/torch.h"
#include "interpose/frameworks/torch_stats.h"
#include "interpose/memory/backend.h"
#include "interpose/process/lock.h"
#include "interpose/process/process.h"

/* A tensor that other streams use. Once PyTorch drops it, it lingers until they are done. */
struct shared {
    struct shared *next; /* among those whose uses have all ended */
    uint64_t addr;
    struct use *uses; /* until it is dropped; they then move to their streams' queues */
    size_t uses_left;
};

struct use {
    struct use *next;
    struct shared *tensor;
    struct queue *queue;
    CUevent end; /* NULL until the tensor is dropped and no capture is open */
};

/* One stream's uses of lingering tensors. They end in order, so only the first is asked about. */
struct queue {
    struct queue *next;
    CUstream stream;
    int device;
    size_t use_count; /* those of live tensors too; the queue goes with the last */
    struct use *first, *last, *first_without_end;
};

/* Under the shim's lock, but `lingering` may be tested without it. */
static struct addr_map used_elsewhere = ADDR_MAP_OF(struct shared *);
static struct queue *queues;
static atomic_size_t lingering;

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
static bool record_end(struct use *use)
{
    const struct context *context = context_primary(use->queue->device);
    if (!context || context->closing || !(use->end = order_make_event(context->handle)))
        return false;
    CUcontext handle = context->handle;
    CUresult status = driver.cuCtxPushCurrent_v2(handle); /* a default stream is the context's */
    if (status == CUDA_SUCCESS) {
        status = driver.cuEventRecord(use->end, use->queue->stream);
        driver_pop_context();
    }
    if (status != CUDA_SUCCESS) {
        driver.cuEventDestroy_v2(use->end);
        use->end = NULL;
    }
    return use->end;
}

static CUresult query_first(const struct queue *queue)
{
    const struct use *use = queue->first;
    return use && use->end ? driver.cuEventQuery(use->end) : CUDA_ERROR_INVALID_HANDLE;
}

/* Drops the uses that have ended, and adds the tensors that have no others to `ended`. */
static void advance(struct queue *queue, struct shared **ended)
{
    while (queue->first_without_end && record_end(queue->first_without_end))
        queue->first_without_end = queue->first_without_end->next;
    while (query_first(queue) == CUDA_SUCCESS) {
        struct use *use = queue->first;
        queue->first = use->next;
        queue->use_count--;
        if (--use->tensor->uses_left == 0) {
            use->tensor->next = *ended;
            *ended = use->tensor;
            lingering--;
        }
        driver.cuEventDestroy_v2(use->end);
        free(use);
    }
}

/* The tensors that no stream uses any more. */
static struct shared *take_ended(void)
{
    struct shared *ended = NULL;
    for (struct queue **link = &queues, *queue; (queue = *link);) {
        advance(queue, &ended);
        if (queue->use_count > 0) {
            link = &queue->next;
        } else {
            *link = queue->next;
            free(queue);
        }
    }
    return ended;
}

static void release_ended(void)
{
    shim_lock();
    struct shared *ended = captures_are_open() ? NULL : take_ended();
    shim_unlock();
    for (struct shared *next; ended; ended = next) {
        next = ended->next;
        release(ended->addr);
        free(ended);
    }
}

/* Whether waiting will free another tensor: not during a capture, or after a fault. */
static bool can_wait(void)
{
    for (const struct queue *queue = queues; queue && !captures_are_open(); queue = queue->next) {
        CUresult status = query_first(queue);
        if (status == CUDA_SUCCESS || status == CUDA_ERROR_NOT_READY)
            return true;
    }
    return false;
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

static void enqueue(struct use *use)
{
    struct queue *queue = use->queue;
    use->next = NULL;
    *(queue->first ? &queue->last->next : &queue->first) = use;
    queue->last = use;
    if (!queue->first_without_end)
        queue->first_without_end = use;
}

/* Whether other streams use the tensor. If so, it now lingers. */
static bool linger(uint64_t addr)
{
    shim_lock();
    struct shared **slot = used_elsewhere.count ? addr_map_get(&used_elsewhere, addr) : NULL;
    if (slot) {
        for (struct use *use = (*slot)->uses, *next; use; use = next) {
            next = use->next;
            enqueue(use);
        }
        lingering++;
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

/* NULL if the host is out of memory. */
static struct queue *queue_of(CUstream stream, int device)
{
    struct queue *queue = queues;
    while (queue && !(queue->stream == stream && queue->device == device))
        queue = queue->next;
    if (!queue && (queue = malloc(sizeof *queue))) {
        *queue = (struct queue){.next = queues, .stream = stream, .device = device};
        queues = queue;
    }
    return queue;
}

static bool add_use(uint64_t addr, CUstream stream, int device)
{
    struct queue *queue = queue_of(stream, device);
    struct shared **slot = queue ? addr_map_put(&used_elsewhere, addr) : NULL;
    if (!slot || (!*slot && !(*slot = calloc(1, sizeof **slot))))
        return false;
    struct shared *tensor = *slot;
    tensor->addr = addr;
    for (const struct use *use = tensor->uses; use; use = use->next)
        if (use->queue == queue)
            return true;
    struct use *use = malloc(sizeof *use);
    if (!use)
        return false;
    *use = (struct use){.next = tensor->uses, .tensor = tensor, .queue = queue};
    tensor->uses = use;
    tensor->uses_left++;
    queue->use_count++;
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
