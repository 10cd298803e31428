/* Finds the device addresses that each launch or copy references, tells the pools, and times the
 * work while a step is profiled. Only for MEMPOOL_SWAP=auto. */
#include <errno.h>
#include <string.h>

#include "base/clock.h"
#include "interpose/core/arena_backend.h"
#include "interpose/core/arena_blocks.h"
#include "interpose/core/state/capture.h"
#include "interpose/process/lock.h"
#include "interpose/swap/memory.h"
#include "interpose/swap/nccl.h"
#include "trace/record/recorder.h"

enum { MAX_ADDRS = 512 }; /* all that 4 KiB of parameters can hold; work with more is opaque */
#define LARGEST_TABLE_BYTES (64 * KIB) /* larger uploads are data, not pointer tables */

/* The 64-bit words among the work's arguments that lie within the bounds of all arenas. */
struct references {
    uint64_t low, high;
    uint64_t addrs[MAX_ADDRS];
    size_t count;
    bool opaque;
    const void *table; /* an upload with addresses in it, perhaps more than `addrs` holds */
    size_t table_bytes;
};

static void find_bounds(struct references *refs)
{
    refs->low = UINT64_MAX;
    refs->high = refs->count = refs->table_bytes = 0;
    shim_lock();
    for (const struct context *context = contexts; context; context = context->next) {
        if (context->swap && context->arena->bytes > 0) {
            refs->low = min_u64(refs->low, context->arena->addr);
            refs->high = max_u64(refs->high, context->arena->addr + context->arena->bytes);
        }
    }
    shim_unlock();
}

static uint64_t word_at(const void *bytes, size_t offset)
{
    uint64_t word;
    memcpy(&word, (const char *)bytes + offset, sizeof word);
    return word;
}

static void scan(struct references *refs, const void *bytes, size_t size)
{
    for (size_t at = 0; at + sizeof(uint64_t) <= size; at += sizeof(uint64_t)) {
        uint64_t word = word_at(bytes, at);
        if (word < refs->low || word >= refs->high)
            continue;
        if (refs->count < MAX_ADDRS)
            refs->addrs[refs->count++] = word;
        else
            refs->opaque = true;
    }
}

static void scan_extra(struct references *refs, void **extra)
{
    const void *buffer = NULL;
    const size_t *size = NULL;
    for (; extra[0] != CU_LAUNCH_PARAM_END; extra += 2) {
        if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER)
            buffer = extra[1];
        else if (extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE)
            size = extra[1];
    }
    if (buffer && size)
        scan(refs, buffer, *size);
}

/* A launch takes a CUfunction or a CUkernel, and each has its own query. The sizes aren't cached,
 * because the driver reuses a handle after a module is unloaded. */
static void scan_parameters(struct references *refs, CUfunction kernel, void **parameters)
{
    size_t offset, size, index = 0;
    CUresult status = driver.cuFuncGetParamInfo(kernel, 0, &offset, &size);
    bool is_function = status == CUDA_SUCCESS;
    if (!is_function)
        status = driver.cuKernelGetParamInfo((CUkernel)kernel, 0, &offset, &size);
    while (status == CUDA_SUCCESS && parameters[index]) {
        scan(refs, parameters[index++], size);
        status = is_function ? driver.cuFuncGetParamInfo(kernel, index, &offset, &size)
                             : driver.cuKernelGetParamInfo((CUkernel)kernel, index, &offset, &size);
    }
    refs->opaque |= index == 0 || status != CUDA_ERROR_INVALID_VALUE;
}

/* A copy's source may be on the device, or be host memory that only the device has mapped. */
static bool host_can_read(const void *memory)
{
    CUpointer_attribute attributes[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                        CU_POINTER_ATTRIBUTE_HOST_POINTER};
    unsigned type = 0;
    void *on_host = NULL;
    if (arena_has((uintptr_t)memory) ||
        driver.cuPointerGetAttributes(COUNT_OF(attributes), attributes, (void *[]){&type, &on_host},
                                      (uintptr_t)memory) != CUDA_SUCCESS)
        return false;
    return type == 0 || (type == CU_MEMORYTYPE_HOST && on_host == memory);
}

static void find_references(struct references *refs, const struct work *work)
{
    find_bounds(refs);
    refs->opaque = work->opaque;
    scan(refs, work->addrs, sizeof work->addrs);
    if (refs->high > 0 && work->kernel && work->parameters)
        scan_parameters(refs, work->kernel, work->parameters);
    else if (work->extra)
        scan_extra(refs, work->extra);
    if (!work->upload || work->upload_bytes > LARGEST_TABLE_BYTES || !host_can_read(work->upload))
        return;
    size_t count = refs->count;
    scan(refs, work->upload, work->upload_bytes);
    refs->table = work->upload;
    refs->table_bytes = refs->count > count ? work->upload_bytes : 0;
}

static bool references_any(const struct references *refs, const struct arena_memory *arena)
{
    for (size_t i = 0; i < refs->count; i++)
        if (refs->addrs[i] - arena->addr < arena->bytes)
            return true;
    return false;
}

/* Includes a context that is closing, since it may survive. It can't be drained, so no move begins,
 * but referenced pages must still be made writable. */
static struct pool *pool_to_notify(const struct context *context)
{
    return context->swap ? context->sources[DEVICE_SOURCE].pool : NULL;
}

static void record_work(const struct context *context, const struct submission *submission)
{
    struct event event = {.kind = EVENT_ACCESS, .t_ns = clock_now_ns(), .device = context->device};
    for (size_t i = 0; i < submission->count; i++) {
        uint64_t block = swap_block_at(pool_to_notify(context), submission->addrs[i]);
        if (block && block != event.addr) {
            event.addr = block;
            recorder_put(&event);
        }
    }
    event.kind = EVENT_WORK;
    event.addr = submission->signature;
    event.wait_ns = submission->host_ns;
    recorder_put(&event);
}

static void note_escapes(struct pool *pool, const struct references *refs)
{
    for (size_t i = 0; captures_are_open() && i < refs->count; i++)
        swap_note_escape(pool, refs->addrs[i], ESCAPED_TO_GRAPH);
    for (size_t at = 0; at + sizeof(uint64_t) <= refs->table_bytes; at += sizeof(uint64_t))
        swap_note_escape(pool, word_at(refs->table, at), ESCAPED_TO_MEMORY);
}

/* Returns whether the work is to be timed. */
static bool notify_pool(struct context *context, const struct references *refs, uint64_t signature)
{
    struct pool *pool = pool_to_notify(context);
    note_escapes(pool, refs);
    uint64_t now_ns = clock_now_ns() - context->swap->overhead_ns;
    const struct submission submission = {signature, now_ns - context->swap->submitted_ns,
                                          refs->addrs, refs->count, refs->opaque};
    context->swap->submitted_ns = now_ns;
    if (recorder_is_on())
        record_work(context, &submission);
    return swap_submit(pool, &submission);
}

uint64_t swap_before_work(struct work work)
{
    nccl_poll();
    struct references refs;
    find_references(&refs, &work);
    CUcontext current = driver_current();
    int device = device_current();
    uint64_t timed_id = 0;
    shim_lock();
    const struct context *own = context_owning(current, device);
    for (struct context *context = contexts; context; context = context->next) {
        if (!pool_to_notify(context))
            continue;
        /* An unseen buffer may be another device's. */
        bool is_first_unseen = nccl_is_unseen() && swap_disable_background(pool_to_notify(context));
        if (context != own && !refs.opaque && !is_first_unseen &&
            !references_any(&refs, context->arena))
            continue;
        context->swap->used_by_non_peers |= context != own && references_any(&refs, context->arena);
        if (notify_pool(context, &refs, work.signature) && context == own)
            timed_id = context->id;
    }
    submitting_threads++;
    shim_unlock();
    return timed_id;
}

/* The shortest drain so far estimates the overhead of synchronising, which is subtracted. */
static void time_work(struct context *context, uint64_t submitted_ns)
{
    struct swap_memory *memory = context->swap;
    uint64_t start_ns = clock_now_ns(), overhead_ns = memory->overhead_ns;
    if (!drain_device(context))
        return;
    uint64_t end_ns = clock_now_ns();
    memory->min_drain_ns = min_u64(memory->min_drain_ns, end_ns - submitted_ns);
    struct event event = {
        .kind = EVENT_TIMED,
        .t_ns = end_ns,
        .device = context->device,
        .dur_ns = end_ns - submitted_ns - memory->min_drain_ns,
    };
    if (swap_status(swap_pool_of(context)).profiling_begins)
        swap_measure_link(context);
    memory->overhead_ns = overhead_ns + clock_now_ns() - start_ns;
    swap_note_duration(swap_pool_of(context), event.dur_ns);
    recorder_put(&event);
}

void swap_after_work(uint64_t timed_id, CUresult status)
{
    submitting_threads--;
    swap_explain_fault(status);
    if (timed_id == 0)
        return;
    uint64_t submitted_ns = clock_now_ns();
    shim_lock();
    struct context *context = context_with_id(timed_id);
    if (context && swap_pool_of(context))
        time_work(context, submitted_ns);
    shim_unlock();
}

/* The call counts as a use, though in a group or on a non-blocking communicator the kernel comes
 * later, and after a registration at any time. So the blocks stay writable until they are freed. */
static void submit_nccl_call(uint64_t first, uint64_t second)
{
    if (shim_is_bypassed())
        return;
    int saved_errno = errno;
    SUBMITTING(((struct work){SWAP_SIGNATURE_NCCL, .addrs = {first, second}}), CUDA_SUCCESS);
    errno = saved_errno;
}

void swap_watch_nccl(void)
{
    nccl_watch(submit_nccl_call);
}
