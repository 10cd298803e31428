#include "interpose/memory/driver_memory.h"

#include "base/hash.h"
#include "interpose/memory/driver_objects.h"
#include "interpose/memory/forward.h"
#include "interpose/memory/nvml.h"
#include "interpose/process/call.h"
#include "interpose/process/lock.h"
#include "interpose/process/process.h"

/* Large models use a few thousand kernels. Code past the table's room goes unmeasured, and shows as
 * the ledger's remainder. */
enum { SEEN_BITS = 15, MAX_PROBES = 16 };

static _Atomic uint64_t seen[1 << SEEN_BITS];

/* Every launch asks, so this takes no lock. */
static bool is_first_use(uint64_t what, CUcontext handle)
{
    uint64_t key = (what + (uintptr_t)handle * HASH_FACTOR) * HASH_FACTOR | 1;
    for (unsigned probe = 0; probe < MAX_PROBES; probe++) {
        _Atomic uint64_t *slot = &seen[((key >> (64 - SEEN_BITS)) + probe) % COUNT_OF(seen)];
        uint64_t found = atomic_load_explicit(slot, memory_order_relaxed);
        if (found == 0 && atomic_compare_exchange_strong(slot, &found, key))
            return true;
        if (found == key)
            return false;
    }
    return false;
}

/* After an unload, new kernels get the old ones' addresses. After cuCtxSetLimit, an old kernel can
 * need local memory again. */
static void forget_uses(void)
{
    for (size_t i = 0; i < COUNT_OF(seen); i++)
        atomic_store_explicit(&seen[i], 0, memory_order_relaxed);
}

uintptr_t driver_memory_key(const void *module, const char *name)
{
    return name ? hash_text((uintptr_t)module, name) : (uintptr_t)module;
}

/* A probe takes 40 times as long as cuEventCreate, and programs make events all the time. The
 * driver reuses the memory of destroyed ones, so only a new high in their number can take more. */
static _Atomic int64_t live_events, most_events;
static atomic_bool events_take_memory;

static bool is_new_high_in_events(void)
{
    int64_t live = ++live_events;
    if (live <= most_events)
        return false;
    most_events = live;
    return true;
}

/* Before the call, since another thread may get the same handle as soon as it is destroyed. */
static void remove_object(uintptr_t handle)
{
    shim_lock();
    driver_objects_remove(handle);
    shim_unlock();
}

static bool needs_probe(struct driver_use use)
{
    if (use.action == USE_LOADS) {
        CUcontext context = driver_current();
        return context && is_first_use(use.subject, context);
    }
    if (use.action == USE_CREATES)
        return use.via != VIA_EVENT || is_new_high_in_events();
    if (use.via == VIA_EVENT)
        live_events--;
    if (use.action == USE_DESTROYS && (use.via != VIA_EVENT || events_take_memory))
        remove_object(use.subject);
    return use.via != VIA_EVENT;
}

static struct driver_memory_probe read_probe(int device)
{
    struct driver_memory_probe probe = {device, device_free_bytes(), 0};
    if (probe.unnamed_bytes == 0)
        return (struct driver_memory_probe){.device = NO_DEVICE};
    driver.cuCtxGetLimit(&probe.stack_bytes, CU_LIMIT_STACK_SIZE);
    shim_lock();
    probe.unnamed_bytes += usage_accounted_bytes(device);
    shim_unlock();
    return probe;
}

struct driver_memory_probe driver_memory_probe_begin(struct driver_use use)
{
    if (!recorder_is_on())
        return (struct driver_memory_probe){.device = NO_DEVICE};
    int device = UNLIKELY(needs_probe(use)) && driver_current() ? device_current() : NO_DEVICE;
    return device == NO_DEVICE ? (struct driver_memory_probe){.device = NO_DEVICE}
                               : read_probe(device);
}

static void charge(int device, enum via via, uintptr_t object, uint64_t bytes)
{
    struct call call = call_begin_request();
    bytes = usage_confirm(device, bytes);
    struct usage usage = bytes ? usage_read(device) : (struct usage){0};
    CUcontext handle = driver_current();
    shim_lock();
    struct context *context = context_owning(handle, device);
    bytes = usage_cap(device, bytes, &usage);
    if (context && (via != VIA_EVENT || bytes)) {
        events_take_memory = events_take_memory || via == VIA_EVENT;
        driver_objects_add(context, &call, via, object, bytes);
        usage_put(device, &usage);
    }
    shim_unlock();
}

static void release(int device, enum via via, uint64_t bytes)
{
    CUcontext handle = driver_current();
    shim_lock();
    struct context *context = context_owning(handle, device);
    if (context)
        driver_objects_release(context, via, bytes);
    shim_unlock();
}

void driver_memory_record_failure(enum via via)
{
    int device = recorder_is_on() && driver_current() ? device_current() : NO_DEVICE;
    if (device == NO_DEVICE)
        return;
    struct call call = call_begin_request();
    request_record_failure(&call, MEMORY_DEVICE, via, device, 0);
}

void driver_memory_probe_end(const struct driver_memory_probe *before, struct driver_use use)
{
    struct driver_memory_probe after = read_probe(before->device);
    if (after.device == NO_DEVICE)
        return;
    uint64_t taken = minus_or_zero(before->unnamed_bytes, after.unnamed_bytes);
    uint64_t freed = minus_or_zero(after.unnamed_bytes, before->unnamed_bytes);
    bool is_local = after.stack_bytes != before->stack_bytes;
    bool shares_slabs = use.via == VIA_STREAM || use.via == VIA_GRAPH;
    enum via via = is_local ? VIA_LOCAL : use.via;

    /* Any other change in free memory is another process's doing. */
    if (use.action == USE_CREATES && (taken || shares_slabs))
        charge(after.device, via, is_local ? 0 : *(const uintptr_t *)use.subject, taken);
    else if (use.action != USE_DESTROYS && taken)
        charge(after.device, via, 0, taken);
    else if ((use.action == USE_DESTROYS || use.action == USE_RESIZES) && freed)
        release(after.device, via, freed);
    if (use.action == USE_RESIZES || (use.action == USE_DESTROYS && use.via == VIA_MODULE))
        forget_uses();
}
