#include "interpose/frameworks/arrays/arrays.h"

#include <errno.h>
#include <pthread.h>

#include "base/addr_map.h"
#include "interpose/core/state/device.h"
#include "interpose/memory/forward.h"
#include "interpose/process/process.h"
#include "trace/catalog.h"
#include "trace/format/format.h"
#include "trace/record/notice.h"

struct live_array {
    uint64_t addr; /* 0 after an early free */
    uint64_t size;
    struct array_place place;
};

/* Guards the two tables, and nothing is called under it but malloc. It checks errors, so that exit
 * in a signal handler doesn't deadlock in a framework's destructors. */
static pthread_mutex_t lock = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
static struct addr_map allocators = ADDR_MAP_OF(struct array_place);
static struct addr_map live = ADDR_MAP_OF(struct live_array); /* by handle */
static bool has_parents_arrays;

void arrays_report_missed(enum owner owner)
{
    notice(NOTICE_MISSED_ARRAYS, "the trace lacks some of %s's arrays, so its totals may be wrong",
           owner_titles[owner]);
}

static bool is_tracing(void)
{
    return process_is_active() && recorder_is_on();
}

/* Pinned memory only stages copies, and stays as blocks. */
static bool has_traced_arrays(struct array_place place)
{
    return place.is_known && place.memory != MEMORY_PINNED;
}

/* Under the lock. */
static struct array_place place_of(const void *allocator)
{
    const struct array_place *place = addr_map_get(&allocators, (uintptr_t)allocator);
    return place ? *place : (struct array_place){0};
}

static void record(enum event_kind kind, struct live_array array, struct origin origin)
{
    if (array.addr)
        recorder_put(&(struct event){.kind = kind,
                                     .t_ns = clock_now_ns(),
                                     .addr = array.addr,
                                     .size = array.size,
                                     .stack = origin.stack,
                                     .scope = origin.scope,
                                     .device = array.place.device,
                                     .memory = array.place.memory,
                                     .owner = origin.owner});
}

bool arrays_record_alloc(struct array_request request, struct array array)
{
    if (!is_tracing() || pthread_mutex_lock(&lock) != 0)
        return true;
    struct array_place *learnt =
        request.segment.is_known ? addr_map_put(&allocators, (uintptr_t)array.allocator) : NULL;
    if (learnt)
        *learnt = request.segment;
    struct live_array made = {array.addr, array.size, place_of(array.allocator)}, stale = {0};
    bool is_traced = has_traced_arrays(made.place);
    struct live_array *entry = is_traced ? addr_map_put(&live, (uintptr_t)array.handle) : NULL;
    if (entry) {
        stale = *entry;
        *entry = made;
    }
    pthread_mutex_unlock(&lock);

    if (UNLIKELY(stale.addr || (is_traced && !entry))) {
        arrays_report_missed(request.owner);
        record(EVENT_TENSOR_FREE, stale, (struct origin){0});
    }
    if (entry)
        record(EVENT_TENSOR_ALLOC, made, origin_of_array(request.owner, array.size));
    return made.place.is_known;
}

void arrays_record_free(enum owner owner, const void *allocator, const void *handle)
{
    if (!is_tracing() || pthread_mutex_lock(&lock) != 0)
        return;
    struct live_array *entry = addr_map_get(&live, (uintptr_t)handle);
    struct live_array freed = entry ? *entry : (struct live_array){0};
    bool was_missed =
        !entry && !has_parents_arrays && (!allocator || has_traced_arrays(place_of(allocator)));
    if (entry)
        addr_map_remove(&live, entry);
    pthread_mutex_unlock(&lock);
    if (UNLIKELY(was_missed))
        arrays_report_missed(owner);
    record(EVENT_TENSOR_FREE, freed, (struct origin){0});
}

void arrays_record_early_free(const void *handle)
{
    if (!is_tracing() || pthread_mutex_lock(&lock) != 0)
        return;
    struct live_array *entry = addr_map_get(&live, (uintptr_t)handle);
    struct live_array freed = entry ? *entry : (struct live_array){0};
    if (entry)
        entry->addr = 0;
    pthread_mutex_unlock(&lock);
    record(EVENT_TENSOR_FREE, freed, (struct origin){0});
}

void arrays_record_failure(struct array_request request, const void *allocator, uint64_t size)
{
    if (!is_tracing() || pthread_mutex_lock(&lock) != 0)
        return;
    struct array_place place = request.segment.is_known ? request.segment : place_of(allocator);
    pthread_mutex_unlock(&lock);
    int saved_errno = errno;
    if (!place.is_known) /* its first request was over its own limit */
        place = (struct array_place){true, MEMORY_DEVICE, (int16_t)device_current()};
    if (has_traced_arrays(place) && place.device != NO_DEVICE) {
        struct call call = call_begin();
        call.origin = origin_of_array(request.owner, size);
        call.origin.flags |= FLAG_TENSOR;
        request_record_failure(&call, place.memory, VIA_MALLOC, place.device, size);
    }
    errno = saved_errno;
}

void arrays_atfork_child(void)
{
    lock = (pthread_mutex_t)PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
    has_parents_arrays |= allocators.count > 0;
    allocators = ADDR_MAP_OF(struct array_place); /* not freed: they may be half updated */
    live = ADDR_MAP_OF(struct live_array);
}
