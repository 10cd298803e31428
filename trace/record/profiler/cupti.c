#include "trace/record/profiler/cupti.h"

#include <cupti_activity.h>
#include <cupti_callbacks.h>
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/macros.h"
#include "base/thread.h"

#define BUFFER_BYTES (32 * KIB) /* some 250 records */
#define FLUSH_PERIOD_NS (100 * NS_PER_MS)
#define STOP_TIMEOUT_NS (500 * NS_PER_MS)

#define CUPTI_CALLS(X)                \
    X(cuptiSubscribe)                 \
    X(cuptiActivityRegisterCallbacks) \
    X(cuptiActivityEnable)            \
    X(cuptiActivityFlushAll)          \
    X(cuptiActivityGetNextRecord)     \
    X(cuptiGetResultString)

#define DECLARE(name) __typeof__(name) *name; /* NOLINT(bugprone-macro-parentheses) */
static struct {
    CUPTI_CALLS(DECLARE)
} cupti;

static void (*deliver)(const struct event *event);
static _Atomic pid_t owner_pid;
static atomic_bool stopping, stopped;
static struct eventcount state_changed;

static void *open_in(const char *folder, int flags)
{
    static const char *const names[] = {"libcupti.so.13", "libcupti.so.12", "libcupti.so"};
    void *library = NULL;
    for (size_t i = 0; i < COUNT_OF(names) && !library; i++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s%s", folder, names[i]);
        library = dlopen(path, RTLD_LAZY | RTLD_LOCAL | flags);
    }
    return library;
}

/* Prefers a copy that the program has loaded, since two copies of CUPTI would conflict. */
static void *open_cupti(void)
{
    static const char *const toolkit_folders[] = {"extras/CUPTI/lib64", "lib64"};
    const char *toolkit = getenv("CUDA_HOME");
    void *library = open_in("", RTLD_NOLOAD);
    if (!library)
        library = open_in("", 0);
    for (size_t i = 0; i < COUNT_OF(toolkit_folders) && !library; i++) {
        char folder[PATH_MAX / 2];
        snprintf(folder, sizeof folder, "%s/%s/", toolkit ? toolkit : "/usr/local/cuda",
                 toolkit_folders[i]);
        library = open_in(folder, 0);
    }
    return library;
}

static bool load_cupti(void)
{
    void *library = open_cupti();
    bool loaded = library;
#define LOOK_UP(name) loaded = loaded && (cupti.name = dlsym(library, #name));
    CUPTI_CALLS(LOOK_UP)
    dlerror(); /* clears our failed look-ups, which the program must not see */
    return loaded;
}

/* The fields read here are at the same offsets in every version of CUpti_ActivityMemory. */
static void deliver_record(const CUpti_ActivityMemory3 *record)
{
    if (record->memoryOperationType != CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_ALLOCATION)
        return;
    struct event event = {
        .kind = EVENT_MISSED,
        .t_ns = clock_now_ns(),
        .addr = record->address,
        .size = record->bytes,
        .device = (int16_t)(record->deviceId < MAX_DEVICES ? record->deviceId : 0),
        .via = record->isAsync ? VIA_POOL : VIA_MALLOC,
    };
    switch (record->memoryKind) {
    case CUPTI_ACTIVITY_MEMORY_KIND_DEVICE:
        break;
    case CUPTI_ACTIVITY_MEMORY_KIND_ARRAY:
        event.via = VIA_ARRAY;
        break;
    case CUPTI_ACTIVITY_MEMORY_KIND_MANAGED:
        event.memory = MEMORY_MANAGED;
        break;
    case CUPTI_ACTIVITY_MEMORY_KIND_PINNED:
        event.memory = MEMORY_PINNED;
        event.device = NO_DEVICE;
        break;
    default:
        return; /* a module's variables, which the trace counts with its code */
    }
    deliver(&event);
}

/* If malloc fails, CUPTI drops records, and fewer allocations are audited. */
static void CUPTIAPI buffer_requested(uint8_t **buffer, size_t *size, size_t *max_records)
{
    *buffer = malloc(BUFFER_BYTES);
    *size = *buffer ? BUFFER_BYTES : 0;
    *max_records = 0; /* as many as fit */
}

static void CUPTIAPI buffer_completed(CUcontext context, uint32_t stream, uint8_t *buffer,
                                      size_t size, size_t valid_size)
{
    (void)context, (void)stream, (void)size;
    CUpti_Activity *record = NULL;
    while (owner_pid == getpid() && !stopped &&
           cupti.cuptiActivityGetNextRecord(buffer, valid_size, &record) == CUPTI_SUCCESS)
        if (record->kind == CUPTI_ACTIVITY_KIND_MEMORY2)
            deliver_record((const CUpti_ActivityMemory3 *)record);
    free(buffer);
}

static void CUPTIAPI ignore_call(void *user, CUpti_CallbackDomain domain, CUpti_CallbackId id,
                                 const void *data)
{
    (void)user, (void)domain, (void)id, (void)data;
}

static void run_flusher(void *unused)
{
    (void)unused;
    for (uint32_t seen; seen = eventcount_read(&state_changed), !stopping;) {
        cupti.cuptiActivityFlushAll(0);
        eventcount_wait(&state_changed, seen, FLUSH_PERIOD_NS);
    }
    cupti.cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    stopped = true;
    eventcount_signal(&state_changed);
}

static CUptiResult enable_records(void)
{
    /* No callback is enabled: cuptiSubscribe only detects, and excludes, other CUPTI clients. */
    CUpti_SubscriberHandle subscriber;
    CUptiResult status = cupti.cuptiSubscribe(&subscriber, ignore_call, NULL);
    if (status == CUPTI_SUCCESS)
        status = cupti.cuptiActivityRegisterCallbacks(buffer_requested, buffer_completed);
    if (status == CUPTI_SUCCESS)
        status = cupti.cuptiActivityEnable(CUPTI_ACTIVITY_KIND_MEMORY2);
    return status;
}

/* Returns NULL, or why it failed. */
static const char *attach(void)
{
    if (!load_cupti())
        return "libcupti.so is neither on LD_LIBRARY_PATH nor under CUDA_HOME";
    CUptiResult status = enable_records();
    if (status == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED)
        return "another tool, such as a profiler, has CUPTI";
    if (status != CUPTI_SUCCESS) {
        const char *name = "CUPTI has failed";
        cupti.cuptiGetResultString(status, &name);
        return name;
    }
    return thread_start(run_flusher, NULL, "mempool-audit") ? "the host has no thread to spare"
                                                            : NULL;
}

void cupti_start(void (*on_allocation)(const struct event *event))
{
    if (owner_pid)
        return; /* a forked child, which can't use CUDA */
    deliver = on_allocation;
    owner_pid = getpid();
    const char *failure = attach();
    if (failure) {
        stopped = true;
        log_error("can't audit the trace: %s; the run goes on without the audit", failure);
    } else {
        /* The trace ends after the libraries' destructors, which is too late to ask CUPTI. */
        atexit(cupti_stop);
    }
}

void cupti_stop(void)
{
    if (stopped || owner_pid != getpid())
        return;
    stopping = true;
    eventcount_signal(&state_changed);
    uint64_t deadline_ns = clock_now_ns() + STOP_TIMEOUT_NS, left_ns;
    for (uint32_t seen; seen = eventcount_read(&state_changed),
                        !stopped && (left_ns = minus_or_zero(deadline_ns, clock_now_ns()));)
        eventcount_wait(&state_changed, seen, left_ns);
    stopped = true;
}
