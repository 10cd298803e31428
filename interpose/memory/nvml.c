#include "interpose/memory/nvml.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/cancel.h"
#include "base/clock.h"
#include "base/control/uuid.h"
#include "interpose/core/reclaim.h"
#include "interpose/cuda/driver/next.h"
#include "interpose/memory/driver_objects.h"
#include "interpose/memory/driver_pools.h"
#include "interpose/process/lock.h"
#include "pool/size_class.h"
#include "trace/record/recorder.h"

/* Samples take at most a thousandth of a thread's time, and come at most four times a second. */
enum { SAMPLE_COST_RATIO = 1000 };
#define SAMPLE_INTERVAL_NS (250 * NS_PER_MS)

/* A charge of up to this is made even beside another thread's unsettled blocks, so that a thread
 * that is always in the driver can't hide a leak of modules or streams. */
#define SMALL_CHARGE_BYTES (16 * MIB)

enum { EXCESS_READINGS = 3 }; /* in a row, before charges are taken back */

enum { NVML_SUCCESS = 0, MAX_PROCESSES = 256 };
#define NVML_NOT_AVAILABLE UINT64_MAX

/* nvmlMemory_t and nvmlProcessInfo_t. nvml.h is in no package that the build otherwise needs. */
struct nvml_memory {
    unsigned long long total_bytes, free_bytes, used_bytes;
};

struct nvml_process {
    unsigned pid;
    unsigned long long used_bytes;
    unsigned gpu_instance, compute_instance;
};

/* Threads that race here load the same library and find the same functions. */
bool nvml_load(struct nvml *nvml)
{
    static struct nvml loaded;
    static bool tried;
    shim_lock();
    bool first = !tried;
    *nvml = loaded;
    shim_unlock();

    void *library = first ? dlopen("libnvidia-ml.so.1", RTLD_LAZY) : NULL;
    int (*init)(void) = library ? lookup_next(library, "nvmlInit_v2") : NULL;
    if (init && init() == NVML_SUCCESS) {
        nvml->device_by_uuid = lookup_next(library, "nvmlDeviceGetHandleByUUID");
        nvml->memory = lookup_next(library, "nvmlDeviceGetMemoryInfo");
        nvml->processes = lookup_next(library, "nvmlDeviceGetComputeRunningProcesses_v3");
    }
    if (first) {
        dlerror();
        shim_lock();
        loaded = *nvml;
        tried = true;
        shim_unlock();
    }
    return nvml->device_by_uuid && nvml->memory && nvml->processes;
}

/* NVML names a MIG instance by the same UUID bytes, with the prefix MIG. */
static void *nvml_device(const struct nvml *nvml, const uint8_t uuid[16])
{
    static const char *const prefixes[] = {"GPU", "MIG"};
    for (size_t p = 0; p < COUNT_OF(prefixes); p++) {
        void *device;
        if (nvml->device_by_uuid(format_uuid(prefixes[p], uuid).text, &device) == NVML_SUCCESS)
            return device;
    }
    return NULL;
}

static uint64_t process_bytes(const struct nvml *nvml, void *device, bool has_context)
{
    /* The buffer has twice the size needed: some drivers of the 535 series wrote larger records. */
    struct nvml_process *processes = calloc(2 * MAX_PROCESSES, sizeof *processes);
    unsigned count = MAX_PROCESSES;
    uint64_t bytes = 0;
    if (!processes || nvml->processes(device, &count, processes) != NVML_SUCCESS)
        count = 0;
    /* In a container the list may hold the host's pids, but if it has only one, that is ours. */
    for (unsigned i = 0; i < count; i++)
        if (processes[i].pid == (unsigned)getpid() || (count == 1 && has_context))
            bytes = processes[i].used_bytes;
    free(processes);
    return bytes == NVML_NOT_AVAILABLE ? 0 : bytes;
}

struct usage usage_query(const struct nvml *nvml, int device, bool has_context)
{
    struct usage usage = {0};
    void *handle = nvml->device_by_uuid ? nvml_device(nvml, devices[device].uuid) : NULL;
    if (!handle)
        return usage;
    /* A device that shares host memory (DGX Spark) has no totals, but lists processes. */
    struct nvml_memory memory;
    if (nvml->memory(handle, &memory) == NVML_SUCCESS)
        usage.free_bytes = memory.free_bytes;
    usage.process_bytes = process_bytes(nvml, handle, has_context);
    return usage;
}

struct usage usage_read(int device)
{
    HOLD_CANCELLATION();
    if (device == NO_DEVICE || !recorder_is_on())
        return (struct usage){0};
    struct nvml nvml;
    bool has_nvml = nvml_load(&nvml);
    shim_lock();
    const struct device *state = &devices[device];
    uint64_t held_bytes = state->held_bytes, driver_bytes = state->driver_bytes;
    uint64_t settled_bytes = state->settled_bytes;
    shim_unlock();
    bool has_context = driver_bytes > 0;
    struct usage usage = has_nvml ? usage_query(&nvml, device, has_context) : (struct usage){0};
    /* Another thread's call may have changed these, and not have polled yet. */
    driver_pools_poll();
    if (has_context && driver_pools_have_graphs)
        driver_pools_poll_graphs(device);
    usage.held_bytes = held_bytes;
    usage.driver_bytes = driver_bytes;
    usage.settled_bytes = settled_bytes;
    return usage;
}

/* The most that the reading can include of blocks that aren't held now: those that other threads
 * are getting from the driver or giving back, or have given back since. */
static uint64_t unsettled_bytes(int device, const struct usage *usage)
{
    const struct device *state = &devices[device];
    return state->admitted_bytes + (state->doubted_bytes - usage->settled_bytes);
}

/* A call can be charged for what another thread took meanwhile, such as a module that has since
 * been unloaded. Left in the accounts, that excess would hide as much later growth. */
static void take_back_excess(int device, uint64_t process_bytes)
{
    struct device *state = &devices[device];
    uint64_t excess_bytes =
        minus_or_zero(usage_accounted_bytes(device), process_bytes + state->evicted_bytes);
    state->excess_bytes =
        state->excess_readings ? min_u64(state->excess_bytes, excess_bytes) : excess_bytes;
    state->excess_readings = excess_bytes >= DRIVER_PAGE_BYTES ? state->excess_readings + 1 : 0;
    if (state->excess_readings == EXCESS_READINGS) {
        driver_objects_take_back(device, state->excess_bytes);
        state->excess_readings = 0;
    }
}

/* Whether the driver may already have freed memory that is still in the accounts. */
static bool accounts_may_lag(int device)
{
    for (const struct context *context = contexts; context; context = context->next)
        if (context->device == device && context->closing)
            return true;
    return frees_in_flight > 0;
}

void usage_put(int device, const struct usage *usage)
{
    struct device *state = &devices[device];
    uint64_t unsettled = unsettled_bytes(device, usage);
    uint64_t least_bytes = minus_or_zero(usage->process_bytes, unsettled);
    uint64_t remainder_bytes = minus_or_zero(least_bytes, usage_accounted_bytes(device));
    bool is_exact = !unsettled && !state->releasing && state->held_bytes == usage->held_bytes;
    if (is_exact ? !usage->process_bytes && !usage->free_bytes
                 : remainder_bytes <= state->remainder_bytes)
        return;
    if (is_exact && usage->process_bytes && !accounts_may_lag(device))
        take_back_excess(device, usage->process_bytes);
    state->remainder_bytes = remainder_bytes;
    recorder_put(&(struct event){
        .kind = EVENT_USAGE,
        .t_ns = clock_now_ns(),
        .size = least_bytes,
        .block = usage->free_bytes,
        .device = device,
    });
}

uint64_t usage_accounted_bytes(int device)
{
    return devices[device].held_bytes + devices[device].driver_bytes;
}

void usage_record(int device)
{
    struct usage usage = usage_read(device);
    shim_lock();
    if (devices[device].driver_bytes == usage.driver_bytes)
        usage_put(device, &usage);
    shim_unlock();
}

void usage_record_if_due(int device)
{
    static _Atomic uint64_t due_ns[MAX_DEVICES];
    if (!recorder_is_on())
        return;
    device = device == CURRENT_DEVICE ? device_current() : device;
    if (device == NO_DEVICE || clock_coarse_ns() < due_ns[device])
        return;
    uint64_t start_ns = clock_now_ns();
    due_ns[device] = start_ns + SAMPLE_INTERVAL_NS;
    usage_record(device);
    uint64_t cost_ns = clock_now_ns() - start_ns;
    due_ns[device] = start_ns + max_u64(SAMPLE_INTERVAL_NS, cost_ns * SAMPLE_COST_RATIO);
}

uint64_t usage_confirm(int device, uint64_t bytes)
{
    if (bytes <= SMALL_CHARGE_BYTES || !driver_pools_exist())
        return bytes;
    struct usage usage = usage_read(device);
    shim_lock();
    bytes = usage_cap(device, bytes, &usage);
    shim_unlock();
    return bytes;
}

uint64_t usage_cap(int device, uint64_t bytes, const struct usage *usage)
{
    uint64_t unaccounted_bytes =
        usage->process_bytes ? minus_or_zero(usage->process_bytes, usage_accounted_bytes(device))
                             : bytes;
    uint64_t doubtful_bytes = bytes > SMALL_CHARGE_BYTES ? unsettled_bytes(device, usage) : 0;
    return min_u64(bytes, minus_or_zero(unaccounted_bytes, doubtful_bytes));
}
