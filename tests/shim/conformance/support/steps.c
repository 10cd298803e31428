/* The steps that cases share. */
#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "tests/shim/conformance/support/case.h"
#include "tests/simgpu/simgpu.h"

enum { MAX_WARM_BLOCKS = 64, CONTEXT_EVENTS_VERSION = 12050 };

/* A call that waits for a persistent kernel never returns, so the limit can be generous. Calls that
 * don't wait can take seconds on a device that other tests are using. */
enum { HANG_S = 20 };

#define LOOK_UP(function) ((typeof(&(function)))dlsym(RTLD_DEFAULT, #function))

struct gpu gpu;

struct gpu gpu_prepare(void)
{
    struct gpu made = {0};
    OK(cuCtxGetCurrent(&made.ctx));
    OK(kernels_load(&made.kernels));
    OK(cuStreamCreate(&made.stream, CU_STREAM_NON_BLOCKING));
    OK(cuStreamCreate(&made.other_stream, CU_STREAM_NON_BLOCKING));
    made.mailbox = pinned_block(sizeof *made.mailbox);
    if (cases_churn)
        start_churn();
    return made;
}

struct gpu gpu_open_primary(CUdevice device)
{
    CUcontext ctx = NULL;
    OK(cuDevicePrimaryCtxRetain(&ctx, device));
    OK(cuCtxSetCurrent(ctx));
    return gpu_prepare();
}

struct gpu gpu_create(CUdevice device)
{
    CUcontext ctx;
    OK(cuCtxCreate_v2(&ctx, 0, device));
    return gpu_prepare();
}

const struct gpu *second_context(void)
{
    static struct gpu second;
    if (!second.ctx) {
        second = gpu_create(0);
        OK(cuCtxPopCurrent(NULL));
    }
    return &second;
}

CUdeviceptr device_block(size_t size)
{
    CUdeviceptr block = 0;
    OK(cuMemAlloc(&block, size));
    return block;
}

void *pinned_block(size_t size)
{
    void *block = NULL;
    OK(cuMemAllocHost(&block, size));
    return block;
}

void warm_cache(size_t size, int count)
{
    CUdeviceptr blocks[MAX_WARM_BLOCKS];
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < count; i++)
            blocks[i] = device_block(size);
        for (int i = 0; i < count; i++)
            OK(cuMemFree(blocks[i]));
    }
}

void expect_filled(CUdeviceptr block, size_t size, uint32_t word)
{
    size_t count = size / sizeof word, good = 0;
    uint32_t *words = calloc(count, sizeof word);
    OK(cuMemcpyDtoH(words, block, size));
    bool all_alike = memcmp(words, words + 1, (count - 1) * sizeof word) == 0; /* fast under TSan */
    while (!all_alike && good < count - 1 && words[good] == word)
        good++;
    EXPECT_EQ(words[good], word);
    free(words);
}

void expect_usable(CUdeviceptr block, size_t size)
{
    OK(cuMemsetD32(block, NEW_WORD, size / sizeof(uint32_t)));
    expect_filled(block, size, NEW_WORD);
}

uint64_t free_bytes(void)
{
    size_t bytes = 0, total = 0;
    OK(cuMemGetInfo(&bytes, &total));
    return bytes;
}

uint64_t total_bytes(void)
{
    size_t bytes = 0, total = 0;
    OK(cuMemGetInfo(&bytes, &total));
    return total;
}

uint64_t buffer_id(CUdeviceptr block)
{
    uint64_t id = 0;
    OK(cuPointerGetAttribute(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID, block));
    return id;
}

void sleep_ns(uint64_t ns)
{
    nanosleep(&(struct timespec){(time_t)(ns / NS_PER_S), (long)(ns % NS_PER_S)}, NULL);
}

struct errand {
    void (*run)(void *);
    void *argument;
};

static void *run_errand(void *argument)
{
    const struct errand *errand = argument;
    errand->run(errand->argument);
    return NULL;
}

void on_another_thread(void (*run)(void *), void *argument)
{
    pthread_t thread;
    EXPECT_EQ(pthread_create(&thread, NULL, run_errand, &(struct errand){run, argument}) ||
                  pthread_join(thread, NULL),
              0);
}

bool has_context_events(void)
{
    int version = 0;
    OK(cuDriverGetVersion(&version));
    return version >= CONTEXT_EVENTS_VERSION;
}

void start_slow_work(const struct gpu *on)
{
    *on->mailbox = 0;
    OK(cuCtxPushCurrent(on->ctx));
    OK(launch_fill(&on->kernels, on->stream, (uintptr_t)on->mailbox, sizeof(uint32_t), 1, SLOW_NS));
    OK(cuCtxPopCurrent(NULL));
}

bool slow_work_is_done(const struct gpu *on)
{
    return *(volatile uint32_t *)on->mailbox != 0;
}

static pthread_t watchdog;
static sem_t stop_requested;

static void *watch_persistent_kernel(void *unused)
{
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += HANG_S;
    bool a_call_hung = sem_timedwait(&stop_requested, &deadline) != 0;
    EXPECT(!a_call_hung);
    atomic_store((atomic_uint *)gpu.mailbox, 1);
    return unused;
}

void start_persistent_kernel(void)
{
    *gpu.mailbox = 0;
    sem_init(&stop_requested, 0, 0);
    OK(launch_spin(&gpu.kernels, gpu.stream, gpu.mailbox));
    EXPECT_EQ(pthread_create(&watchdog, NULL, watch_persistent_kernel, NULL), 0);
}

void stop_persistent_kernel(void)
{
    sem_post(&stop_requested);
    pthread_join(watchdog, NULL);
    OK(cuStreamSynchronize(gpu.stream));
}

CUmemAllocationProp physical_on_device(void)
{
    return (CUmemAllocationProp){.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
}

void grant_access(CUdeviceptr addr, size_t size)
{
    CUmemAccessDesc right = {physical_on_device().location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    OK(cuMemSetAccess(addr, size, &right, 1));
}

uint64_t driver_calls(const char *call)
{
    return LOOK_UP(simgpu_calls)(call);
}

uint64_t driver_bytes(int device)
{
    return LOOK_UP(simgpu_used_bytes)(device);
}

void driver_fail(const char *call, uint64_t times, CUresult status)
{
    LOOK_UP(simgpu_fail)(call, 0, times, status);
}

void driver_before(const char *call, void (*run)(void))
{
    LOOK_UP(simgpu_before)(call, run);
}
