#include "interpose/memory/forward.h"

#include "interpose/memory/nvml.h"
#include "interpose/process/array_requests.h"
#include "interpose/process/lock.h"
#include "interpose/process/process.h"
#include "interpose/process/sharing.h"
#include "interpose/swap/swap.h"
#include "trace/record/notice.h"

atomic_bool torch_allocator_is_replaced;

/* MEMPOOL_REPLACE_TORCH_ALLOCATOR keeps the arena for tensors, since PyTorch may yet be loaded. */
static void explain_if_torch_is_missing(void)
{
    if (!torch_allocator_is_replaced)
        notice("no_torch",
               "nothing is pooled: --replace-torch-allocator pools only PyTorch's tensors, "
               "and this process allocates without having started PyTorch's allocator");
}

struct alloc_request request_begin(const struct call *call, enum memory_kind memory, enum via via,
                                   int device, uint64_t size, uint64_t held_bytes)
{
    if (UNLIKELY(settings.replace_torch) && memory == MEMORY_DEVICE && via == VIA_MALLOC)
        explain_if_torch_is_missing();
    if (UNLIKELY(call->origin.owner == OWNER_NCCL))
        sharing_has_nccl = true;
    if (device == CURRENT_DEVICE)
        device = device_current();
    if (!device_init_once(device))
        device = NO_DEVICE;
    return (struct alloc_request){
        .call = *call,
        .what = {.size = size,
                 .held_bytes = held_bytes,
                 .references = 1,
                 .device = device,
                 .memory = memory,
                 .via = via},
    };
}

struct alloc_request request_new(enum memory_kind memory, enum via via, int device, uint64_t size,
                                 uint64_t held_bytes)
{
    process_activate();
    struct call call = call_begin_request();
    return request_begin(&call, memory, via, device, size, held_bytes);
}

static uint64_t limited_bytes(const struct alloc_request *request)
{
    return request->what.memory == MEMORY_DEVICE ? request->what.held_bytes : 0;
}

bool request_admit(const struct alloc_request *request)
{
    if (UNLIKELY(settings.swap == SWAP_AUTO) && request->call.origin.owner == OWNER_NCCL)
        swap_watch_nccl();
    shim_lock();
    if (UNLIKELY(settings.swap == SWAP_AUTO))
        swap_make_room(request->what.device, limited_bytes(request));
    bool admitted = device_admit(request->what.device, limited_bytes(request));
    shim_unlock();
    return admitted;
}

/* On success the bytes stay admitted until request_finish counts them as held. */
CUresult request_end_admission(const struct alloc_request *request, CUresult status)
{
    if (status != CUDA_SUCCESS) {
        shim_lock();
        device_end_admission(request->what.device, limited_bytes(request));
        shim_unlock();
    }
    return status;
}

void request_record_failure(const struct call *call, enum memory_kind memory, enum via via,
                            int device, uint64_t size)
{
    if (!call->traced)
        return;
    struct event event = call_event(call, EVENT_OOM, clock_now_ns());
    event.size = size;
    event.memory = memory;
    event.via = via;
    event.device = device;
    if (event.flags & FLAG_FRAMEWORK)
        arrays_mark_segment(&event);
    if (device != NO_DEVICE) {
        usage_record(device);
        event.block = device == device_current() ? device_free_bytes() : 0;
    }
    shim_lock();
    if (memory == MEMORY_DEVICE && driver_rounded(size) > device_headroom(device))
        event.flags |= FLAG_LIMIT;
    recorder_put(&event);
    shim_unlock();
    recorder_flush();
}

static bool outlives_contexts(enum via via)
{
    return via == VIA_POOL || via == VIA_VMM || via == VIA_GRAPH;
}

THREAD_LOCAL size_t request_wanted_bytes;

/* A size that wouldn't round up to the pinned block's is that of another tensor. */
static void record_rounding(const struct alloc_request *request, uint64_t addr, uint64_t end_ns)
{
    uint64_t size = request->what.size;
    if (request->what.memory != MEMORY_PINNED || request->call.origin.owner != OWNER_TORCH ||
        !request->call.traced || request_wanted_bytes > size || request_wanted_bytes <= size / 2)
        return;
    recorder_put(&(struct event){.kind = EVENT_ROUNDED,
                                 .t_ns = end_ns,
                                 .addr = addr,
                                 .size = request_wanted_bytes,
                                 .block = size,
                                 .device = NO_DEVICE,
                                 .memory = MEMORY_PINNED});
}

CUresult request_finish(struct alloc_request *request, CUresult status, uint64_t key)
{
    struct allocation *what = &request->what;
    if (status == CUDA_ERROR_OUT_OF_MEMORY)
        request_record_failure(&request->call, what->memory, what->via, what->device, what->size);
    if (status != CUDA_SUCCESS)
        return status;

    CUcontext current = driver_current();
    int current_device = device_current();
    uint64_t end_ns = call_clock_ns(&request->call);
    shim_lock();
    device_end_admission(what->device, limited_bytes(request));
    what->context = outlives_contexts(what->via) ? NULL : context_owning(current, current_device);
    bool nowhere = key == 0 || (what->memory == MEMORY_DEVICE && what->device == NO_DEVICE);
    struct allocation *entry = nowhere ? NULL : allocation_add(key, what);
    if (entry)
        allocation_record_alloc(entry, &request->call, end_ns);
    else if (key != 0 && what->via == VIA_MALLOC)
        allocation_retire_stale(key); /* or pointer queries would describe the old block */
    shim_unlock();
    record_rounding(request, key, end_ns);
    usage_record_if_due(what->device);
    return status;
}

bool forwarded_free_begin(struct forwarded_free *forwarded_free, enum key_space space, uint64_t key)
{
    forwarded_free->space = space;
    forwarded_free->key = key;
    shim_lock();
    struct allocation *entry = allocation_at(space, key);
    bool refused = entry && (entry->state != STATE_LIVE || allocation_is_in_arena(entry));
    if (entry && !refused) {
        if (entry->pooled)
            allocation_leave_pool(entry);
        forwarded_free->serial = entry->serial;
        frees_in_flight++;
        if (entry->context && allocation_is_plain_device_block(entry))
            forwarded_free->owner = entry->context->handle;
    }
    shim_unlock();
    return !refused;
}

CUresult forwarded_free_finish(const struct forwarded_free *forwarded_free, CUresult status)
{
    if (forwarded_free->serial == 0)
        return status;
    shim_lock();
    struct allocation *entry =
        allocation_again(forwarded_free->space, forwarded_free->key, forwarded_free->serial);
    if (entry && status == CUDA_SUCCESS)
        allocation_unreference(entry, &forwarded_free->call);
    frees_in_flight--;
    shim_unlock();
    return status;
}
