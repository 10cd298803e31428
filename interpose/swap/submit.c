/* The program's work under MEMPOOL_SWAP=auto: which addresses it names, and how long it takes. */
#include <string.h>

#include "base/clock.h"
#include "interpose/core/arena_backend.h"
#include "interpose/core/arena_blocks.h"
#include "interpose/core/capture.h"
#include "interpose/process/lock.h"
#include "interpose/swap/memory.h"
#include "trace/record/recorder.h"

enum {
    MOST_ADDRS = 512, /* all that 4 KiB of parameters can hold; work with more is opaque */
};
#define LARGEST_TABLE_BYTES (64 * KIB) /* larger uploads are taken to be data */

/* The words of a piece of work that lie between the lowest and the highest address of any arena. */
struct named {
    uint64_t low, high;
    uint64_t addrs[MOST_ADDRS];
    size_t count;
    bool opaque;
    const void *table; /* an upload that may hold addresses, more of them than `addrs` can */
    size_t table_bytes;
};

static void find_bounds(struct named *named)
{
    named->low = UINT64_MAX;
    named->high = named->count = named->table_bytes = 0;
    shim_lock();
    for (const struct context *context = contexts; context; context = context->next) {
        if (context->swap && context->arena->bytes > 0) {
            named->low = min_u64(named->low, context->arena->addr);
            named->high = max_u64(named->high, context->arena->addr + context->arena->bytes);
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

static void scan(struct named *named, const void *bytes, size_t size)
{
    for (size_t at = 0; at + sizeof(uint64_t) <= size; at += sizeof(uint64_t)) {
        uint64_t word = word_at(bytes, at);
        if (word < named->low || word >= named->high)
            continue;
        if (named->count < MOST_ADDRS)
            named->addrs[named->count++] = word;
        else
            named->opaque = true;
    }
}

static void scan_extra(struct named *named, void **extra)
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
        scan(named, buffer, *size);
}

/* A launch takes a CUfunction or a CUkernel, and each has its own call. The sizes are asked for
 * each time, because a handle can come back as another kernel. */
static void scan_parameters(struct named *named, CUfunction kernel, void **parameters)
{
    size_t offset, size, index = 0;
    CUresult status = driver.cuFuncGetParamInfo(kernel, 0, &offset, &size);
    bool is_function = status == CUDA_SUCCESS;
    if (!is_function)
        status = driver.cuKernelGetParamInfo((CUkernel)kernel, 0, &offset, &size);
    while (status == CUDA_SUCCESS && parameters[index]) {
        scan(named, parameters[index++], size);
        status = is_function ? driver.cuFuncGetParamInfo(kernel, index, &offset, &size)
                             : driver.cuKernelGetParamInfo((CUkernel)kernel, index, &offset, &size);
    }
    named->opaque |= index == 0 || status != CUDA_ERROR_INVALID_VALUE;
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

static void find_named(struct named *named, const struct work *work)
{
    find_bounds(named);
    named->opaque = work->opaque;
    scan(named, work->addrs, sizeof work->addrs);
    if (named->high > 0 && work->kernel && work->parameters)
        scan_parameters(named, work->kernel, work->parameters);
    else if (work->extra)
        scan_extra(named, work->extra);
    if (!work->upload || work->upload_bytes > LARGEST_TABLE_BYTES || !host_can_read(work->upload))
        return;
    size_t count = named->count;
    scan(named, work->upload, work->upload_bytes);
    named->table = work->upload;
    named->table_bytes = named->count > count ? work->upload_bytes : 0;
}

static bool names_any(const struct named *named, const struct arena_memory *arena)
{
    for (size_t i = 0; i < named->count; i++)
        if (named->addrs[i] - arena->addr < arena->bytes)
            return true;
    return false;
}

/* Also of a context that is closing, since it may live on. No drain succeeds there, so no move
 * begins, but what the work names must still be made writable. */
static struct pool *pool_to_tell(const struct context *context)
{
    return context->swap ? context->sources[DEVICE_SOURCE].pool : NULL;
}

static void record_work(const struct context *context, const struct submission *submission)
{
    struct event event = {.kind = EVENT_ACCESS, .t_ns = clock_now_ns(), .device = context->device};
    for (size_t i = 0; i < submission->count; i++) {
        uint64_t block = swap_block_at(pool_to_tell(context), submission->addrs[i]);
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

static void expose(struct pool *pool, const struct named *named)
{
    for (size_t i = 0; captures_are_open() && i < named->count; i++)
        swap_expose(pool, named->addrs[i], EXPOSED_IN_GRAPH);
    for (size_t at = 0; at + sizeof(uint64_t) <= named->table_bytes; at += sizeof(uint64_t))
        swap_expose(pool, word_at(named->table, at), EXPOSED_IN_MEMORY);
}

/* Returns whether the work is to be timed. */
static bool tell_pool(struct context *context, const struct named *named, uint64_t signature)
{
    struct pool *pool = pool_to_tell(context);
    expose(pool, named);
    uint64_t now_ns = clock_now_ns() - context->swap->own_ns;
    const struct submission submission = {signature, now_ns - context->swap->submitted_ns,
                                          named->addrs, named->count, named->opaque};
    context->swap->submitted_ns = now_ns;
    if (recorder_is_on())
        record_work(context, &submission);
    return swap_submit(pool, &submission);
}

uint64_t swap_before_work(struct work work)
{
    struct named named;
    find_named(&named, &work);
    CUcontext current = driver_current();
    int device = device_current();
    uint64_t timed_id = 0;
    shim_lock();
    const struct context *own = context_owning(current, device);
    for (struct context *context = contexts; context; context = context->next) {
        if (!pool_to_tell(context) ||
            (context != own && !named.opaque && !names_any(&named, context->arena)))
            continue;
        context->swap->used_by_strangers |= context != own && names_any(&named, context->arena);
        if (tell_pool(context, &named, work.signature) && context == own)
            timed_id = context->id;
    }
    submitting_threads++;
    shim_unlock();
    return timed_id;
}

/* The shortest wait so far stands for what waiting itself costs. */
static void time_work(struct context *context, uint64_t submitted_ns)
{
    struct swap_memory *memory = context->swap;
    uint64_t start_ns = clock_now_ns(), own_ns = memory->own_ns;
    if (!swap_drain(context))
        return;
    uint64_t end_ns = clock_now_ns();
    memory->least_drain_ns = min_u64(memory->least_drain_ns, end_ns - submitted_ns);
    struct event event = {
        .kind = EVENT_TIMED,
        .t_ns = end_ns,
        .device = context->device,
        .dur_ns = end_ns - submitted_ns - memory->least_drain_ns,
    };
    if (swap_status(swap_pool_of(context)).recording_begins)
        swap_measure_link(context);
    memory->own_ns = own_ns + clock_now_ns() - start_ns;
    swap_timed(swap_pool_of(context), event.dur_ns);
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
