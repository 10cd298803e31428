/* What every call goes through: counting, logging and injected failures; and look-up by name. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/simgpu/sim.h"

/* Kept by the first entry of each name. */
struct call {
    _Atomic uint64_t count;
    _Atomic uint64_t fail_from, fail_until; /* in calls counted */
    atomic_int status;
    void (*_Atomic before)(void);
};

enum { MAX_ENTRIES = 512 };

extern struct entry_point __start_entries[] __attribute__((visibility("hidden")));
extern struct entry_point __stop_entries[] __attribute__((visibility("hidden")));

pthread_mutex_t sim_lock = PTHREAD_MUTEX_INITIALIZER;

static struct call calls[MAX_ENTRIES];
static int log_fd = -1;
static __thread struct {
    unsigned seed;
    uint32_t one_in;
    uint64_t failures;
} chaos;

static size_t name_length(const char *symbol)
{
    return strcspn(symbol, "_");
}

static bool has_name(const struct entry_point *entry, const char *name, size_t length)
{
    return name_length(entry->symbol) == length && strncmp(entry->symbol, name, length) == 0;
}

static struct call *call_named(const char *symbol)
{
    for (const struct entry_point *entry = __start_entries; entry < __stop_entries; entry++)
        if (has_name(entry, symbol, name_length(symbol)))
            return &calls[entry - __start_entries];
    die("no such call", symbol);
}

static bool takes_memory(const char *symbol)
{
    return strstr(symbol, "Alloc") || strstr(symbol, "Create") || strstr(symbol, "Load");
}

static CUresult injected_failure(struct call *call, const char *symbol)
{
    uint64_t number = atomic_fetch_add_explicit(&call->count, 1, memory_order_relaxed);
    if (number < call->fail_until && number >= call->fail_from)
        return call->status;
    if (chaos.one_in && rand_r(&chaos.seed) % chaos.one_in == 0)
        return takes_memory(symbol) ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_ERROR_UNKNOWN;
    return CUDA_SUCCESS;
}

CUresult call_count(struct call *_Atomic *cache, const char *symbol)
{
    struct call *call = atomic_load_explicit(cache, memory_order_relaxed);
    if (!call)
        atomic_store_explicit(cache, call = call_named(symbol), memory_order_relaxed);
    if (log_fd >= 0)
        dprintf(log_fd, "%d %ld %.*s\n", getpid(), syscall(SYS_gettid), (int)name_length(symbol),
                symbol);

    void (*before)(void) = call->before;
    if (before)
        before();
    CUresult status = injected_failure(call, symbol);
    if (status != CUDA_SUCCESS) {
        chaos.failures++;
        return status;
    }
    bool usable = !forked && (initialised || strcmp(symbol, "cuInit") == 0);
    return usable ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

CUresult call_begin(struct call *_Atomic *cache, const char *symbol)
{
    TRY(call_count(cache, symbol));
    if (process_state == CU_PROCESS_STATE_RUNNING)
        return CUDA_SUCCESS;
    LOCK();
    checkpoint_wait();
    return process_state == CU_PROCESS_STATE_FAILED ? CUDA_ERROR_ILLEGAL_STATE : CUDA_SUCCESS;
}

EXPORT uint64_t simgpu_calls(const char *call)
{
    if (call)
        return call_named(call)->count;
    uint64_t total = 0;
    for (size_t i = 0; i < COUNT_OF(calls); i++)
        total += calls[i].count;
    return total;
}

EXPORT void simgpu_fail(const char *name, uint64_t skip, uint64_t times, int status)
{
    struct call *call = call_named(name);
    uint64_t from = call->count + skip;
    call->status = status;
    call->fail_from = from;
    call->fail_until = from + min_u64(times, UINT64_MAX - from);
}

EXPORT void simgpu_before(const char *name, void (*run)(void))
{
    call_named(name)->before = run;
}

EXPORT void simgpu_fail_randomly(uint64_t seed, uint32_t one_in)
{
    chaos.seed = (unsigned)seed;
    chaos.one_in = one_in;
}

EXPORT uint64_t simgpu_failures(void)
{
    return chaos.failures;
}

/* "cuMemAlloc:3:2" or "cuMemAlloc:3+:2" */
static void configure_failure(char *text)
{
    char *colon = strchr(text, ':'), *end = "";
    uint64_t nth = colon ? strtoull(colon + 1, &end, 10) : 0;
    bool onwards = *end == '+';
    if (nth == 0 || end[onwards] != ':')
        die("SIMGPU_FAIL wants CALL:NTH:STATUS", text);
    *colon = '\0';
    simgpu_fail(text, nth - 1, onwards ? UINT64_MAX : 1, (int)strtol(end + onwards + 1, NULL, 10));
}

void calls_configure(void)
{
    const char *log = getenv("SIMGPU_LOG");
    if (log && (log_fd = open(log, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644)) < 0)
        die("can't write SIMGPU_LOG", log);

    const char *failures = getenv("SIMGPU_FAIL");
    char *list = failures ? strdupa(failures) : NULL;
    while (list && *list)
        configure_failure(strsep(&list, ","));
}

static bool is_per_thread(const struct entry_point *entry)
{
    return strstr(entry->symbol, "_pt") != NULL;
}

API(cuGetProcAddress_v2, 12000, const char *name, void **out, int version, cuuint64_t flags,
    CUdriverProcAddressQueryResult *result)
{
    REQUIRE(name && out && flags <= CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
    bool per_thread = flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
    CUdriverProcAddressQueryResult missing = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    const struct entry_point *best = NULL;
    for (const struct entry_point *entry = __start_entries; entry < __stop_entries; entry++) {
        if (!has_name(entry, name, strlen(name)) || entry->since > driver_version ||
            (is_per_thread(entry) && !per_thread))
            continue;
        if (entry->since > version)
            missing = CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
        else if (!best || entry->since + is_per_thread(entry) > best->since + is_per_thread(best))
            best = entry;
    }
    *out = best ? best->function : NULL;
    if (result)
        *result = best ? CU_GET_PROC_ADDRESS_SUCCESS : missing;
    return CUDA_SUCCESS;
}

API(cuGetProcAddress, 11030, const char *name, void **out, int version, cuuint64_t flags)
{
    TRY(cuGetProcAddress_v2(name, out, version, flags, NULL));
    return *out ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}
