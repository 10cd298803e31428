#include "interpose/memory/driver_memory.h"

#include "base/hash.h"
#include "interpose/memory/nvml.h"
#include "interpose/process/call.h"
#include "interpose/process/lock.h"
#include "interpose/process/process.h"

/* Large models use a few thousand kernels. Code past the table's room goes unmeasured, and shows as
 * the ledger's remainder. */
enum { SEEN_BITS = 15, MAX_PROBES = 16 };

/* Every launch asks, so this takes no lock. */
static bool is_first_use(uint64_t what, CUcontext handle)
{
    static _Atomic uint64_t seen[1 << SEEN_BITS];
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

uintptr_t driver_memory_key(const void *module, const char *name)
{
    return name ? hash_text((uintptr_t)module, name) : (uintptr_t)module;
}

static struct driver_memory_probe read_probe(int device)
{
    struct driver_memory_probe probe = {device, device_free_bytes(), 0};
    shim_lock();
    probe.accounted_bytes = usage_accounted_bytes(device);
    shim_unlock();
    return probe;
}

struct driver_memory_probe driver_memory_probe_begin(uintptr_t what)
{
    CUcontext handle = recorder_is_on() ? driver_current() : NULL;
    if (LIKELY(!handle || (what && !is_first_use(what, handle))))
        return (struct driver_memory_probe){.device = NO_DEVICE};
    int device = device_current();
    return device == NO_DEVICE ? (struct driver_memory_probe){.device = NO_DEVICE}
                               : read_probe(device);
}

void driver_memory_probe_end(const struct driver_memory_probe *before)
{
    struct driver_memory_probe after = read_probe(before->device);
    /* What our own threads took or gave back meanwhile cancels out. */
    uint64_t taken = minus_or_zero(before->free_bytes + before->accounted_bytes,
                                   after.free_bytes + after.accounted_bytes);
    if (taken == 0 || after.free_bytes == 0)
        return;

    struct call call = call_begin_request();
    struct event event = call_event(&call, EVENT_CODE, call.start_ns);
    event.size = taken;
    struct usage usage = usage_read(before->device);
    CUcontext handle = driver_current();
    shim_lock();
    struct context *context = context_owning(handle, before->device);
    if (context)
        usage_charge(context, &event, &usage);
    shim_unlock();
}
