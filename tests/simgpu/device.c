/* Settings, start-up, and the devices with their capacity. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "tests/simgpu/sim.h"

#define UUID_BYTE(physical) (0x11 * ((physical) + 1) & 0xff) /* GPU-11111111-..., GPU-2222... */

struct config config;
atomic_bool initialised, forked;

static int visible_count;
static int physical_of[MAX_DEVICES];

/* By physical device, then pinned memory. `all_used` counts the processes in SIMGPU_SHARED too. */
static uint64_t own_used[MAX_DEVICES + 1];
static _Atomic uint64_t unshared_used[MAX_DEVICES + 1];
static _Atomic uint64_t *all_used = unshared_used;

/* The end of each UUID. Processes have the same GPUs only if they share their capacity. */
static uint64_t machine;

void die(const char *what, const char *detail)
{
    fprintf(stderr, "simgpu: %s: %s\n", what, detail);
    abort();
}

void *zalloc(size_t size)
{
    void *memory = calloc(1, size);
    if (!memory)
        die("calloc", "out of memory");
    return memory;
}

static uint64_t setting(const char *name, bool (*parse)(const char *, uint64_t *), uint64_t value)
{
    const char *text = getenv(name);
    if (text && !parse(text, &value))
        die(name, text);
    return value;
}

static void share_usage(const char *path)
{
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0644);
    struct stat status;
    if (fd < 0 || ftruncate(fd, sizeof unshared_used) != 0 || fstat(fd, &status) != 0)
        die("can't write SIMGPU_SHARED", path);
    machine = status.st_ino ^ (uint64_t)status.st_dev << 40;
    all_used = mmap(NULL, sizeof unshared_used, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    close(fd);
}

static void note_fork(void)
{
    forked = initialised;
}

__attribute__((constructor)) static void configure(void)
{
    config = (struct config){
        .devices = min_u64(setting("SIMGPU_DEVICES", parse_count, 1), MAX_DEVICES),
        .capacity_bytes = setting("SIMGPU_MEMORY", parse_size, 80 * GIB),
        .pinned_bytes = setting("SIMGPU_PINNED", parse_size, 64 * GIB),
        .context_bytes = setting("SIMGPU_CONTEXT_BYTES", parse_size, 0),
        .module_bytes = setting("SIMGPU_MODULE_BYTES", parse_size, DEVICE_PAGE),
        .slab_objects = setting("SIMGPU_SLAB_OBJECTS", parse_count, 0),
        .launch_bytes = setting("SIMGPU_LAUNCH_BYTES", parse_size, 256 * MIB),
        .delay_ns = setting("SIMGPU_DELAY", parse_duration, 0),
    };
    const char *shared = getenv("SIMGPU_SHARED");
    if (shared)
        share_usage(shared);
    calls_configure();
    pthread_atfork(NULL, NULL, note_fork);
}

__attribute__((destructor)) static void leave_shared_devices(void)
{
    if (forked || all_used == unshared_used)
        return;
    LOCK();
    for (size_t i = 0; i < COUNT_OF(own_used); i++) {
        unshared_used[i] = all_used[i];
        all_used[i] -= own_used[i];
    }
    all_used = unshared_used;
}

/* An ordinal or the start of a UUID; -1 if there is no such device. */
static int physical_named(const char *word)
{
    for (int physical = 0; physical < (int)config.devices; physical++) {
        char number[16], uuid[16];
        snprintf(number, sizeof number, "%d", physical);
        int length = snprintf(uuid, sizeof uuid, "GPU-%02x", UUID_BYTE(physical));
        if (strcmp(word, number) == 0 || strncmp(word, uuid, length) == 0)
            return physical;
    }
    return -1;
}

/* The list ends at its first bad word. */
static void find_visible_devices(void)
{
    const char *chosen = getenv("CUDA_VISIBLE_DEVICES");
    char *list = chosen ? strdupa(chosen) : NULL;
    for (visible_count = 0; visible_count < (int)config.devices; visible_count++) {
        int physical = !chosen ? visible_count : list ? physical_named(strsep(&list, ",")) : -1;
        if (physical < 0)
            break;
        physical_of[visible_count] = physical;
    }
}

API(cuInit, 2000, unsigned flags)
{
    ENTER();
    REQUIRE(flags == 0);
    if (!initialised)
        find_visible_devices();
    if (!machine) /* getrandom would be a cancellation point */
        machine = clock_now_ns() ^ (uint64_t)getpid() << 40;
    initialised = visible_count > 0;
    return initialised ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult device_check(CUdevice device)
{
    return device >= 0 && device < visible_count ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUdevice device_named(const char *uuid)
{
    for (CUdevice device = 0; device < visible_count; device++)
        if (physical_of[device] == physical_named(uuid))
            return device;
    return -1;
}

static int account_of(CUdevice device)
{
    return device == SIMGPU_HOST ? MAX_DEVICES : physical_of[device];
}

uint64_t device_free_bytes(CUdevice device)
{
    uint64_t capacity = device == SIMGPU_HOST ? config.pinned_bytes : config.capacity_bytes;
    return minus_or_zero(capacity, all_used[account_of(device)]);
}

CUresult device_charge(CUdevice device, uint64_t bytes)
{
    if (bytes > device_free_bytes(device))
        return CUDA_ERROR_OUT_OF_MEMORY;
    own_used[account_of(device)] += bytes;
    all_used[account_of(device)] += bytes;
    return CUDA_SUCCESS;
}

void device_refund(CUdevice device, uint64_t bytes)
{
    own_used[account_of(device)] -= bytes;
    all_used[account_of(device)] -= bytes;
}

uint64_t device_used_bytes(CUdevice device)
{
    return own_used[account_of(device)];
}

EXPORT uint64_t simgpu_used_bytes(int device)
{
    LOCK();
    return device_used_bytes(device);
}

API(cuDriverGetVersion, 2020, int *out)
{
    REQUIRE(out);
    *out = driver_version;
    return CUDA_SUCCESS;
}

API(cuDeviceGetCount, 2000, int *out)
{
    ENTER();
    REQUIRE(out);
    *out = visible_count;
    return CUDA_SUCCESS;
}

#define ENTER_DEVICE_QUERY() \
    ENTER();                 \
    REQUIRE(out);            \
    TRY(device_check(device))

API(cuDeviceGet, 2000, CUdevice *out, int device)
{
    ENTER_DEVICE_QUERY();
    *out = device;
    return CUDA_SUCCESS;
}

API(cuDeviceGetName, 2000, char *out, int size, CUdevice device)
{
    ENTER_DEVICE_QUERY();
    snprintf(out, size, "Simulated GPU");
    return CUDA_SUCCESS;
}

API(cuDeviceGetPCIBusId, 4010, char *out, int size, CUdevice device)
{
    ENTER_DEVICE_QUERY();
    snprintf(out, size, "0000:%02X:00.0", physical_of[device] + 1);
    return CUDA_SUCCESS;
}

API(cuDeviceGetUuid_v2, 11040, CUuuid *out, CUdevice device)
{
    ENTER_DEVICE_QUERY();
    memset(out, UUID_BYTE(physical_of[device]), sizeof *out);
    memcpy(out->bytes + sizeof *out - sizeof machine, &machine, sizeof machine);
    return CUDA_SUCCESS;
}
VARIANT(cuDeviceGetUuid, 9020, cuDeviceGetUuid_v2, (out, device), CUuuid *out, CUdevice device)

API(cuDeviceTotalMem_v2, 3020, size_t *out, CUdevice device)
{
    ENTER_DEVICE_QUERY();
    *out = config.capacity_bytes;
    return CUDA_SUCCESS;
}

API(cuDeviceCanAccessPeer, 4000, int *out, CUdevice device, CUdevice peer)
{
    ENTER_DEVICE_QUERY();
    TRY(device_check(peer));
    *out = device != peer;
    return CUDA_SUCCESS;
}

API(cuDeviceGetAttribute, 2000, int *out, CUdevice_attribute attribute, CUdevice device)
{
    static const int values[CU_DEVICE_ATTRIBUTE_MAX] = {
        [CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK] = 1024,
        [CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X] = 1024,
        [CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y] = 1024,
        [CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z] = 64,
        [CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X] = INT32_MAX,
        [CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y] = UINT16_MAX,
        [CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z] = UINT16_MAX,
        [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK] = 48 * KIB,
        [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN] = 227 * KIB,
        [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR] = 228 * KIB,
        [CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK] = 65536,
        [CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR] = 65536,
        [CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR] = 32,
        [CU_DEVICE_ATTRIBUTE_CLOCK_RATE] = 1980000,
        [CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE] = 2619000,
        [CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH] = 5120,
        [CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE] = 50 * MIB,
        [CU_DEVICE_ATTRIBUTE_WARP_SIZE] = 32,
        [CU_DEVICE_ATTRIBUTE_MAX_PITCH] = INT32_MAX,
        [CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT] = DEVICE_ALIGNMENT,
        [CU_DEVICE_ATTRIBUTE_TEXTURE_PITCH_ALIGNMENT] = 32,
        [CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT] = 132,
        [CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR] = 2048,
        [CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR] = 9,
        [CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY] = 1,
        [CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING] = 1,
        [CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY] = 1,
        [CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED] = 1,
        [CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED] = 1,
        [CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED] = 1,
    };
    ENTER_DEVICE_QUERY();
    REQUIRE(attribute > 0 && attribute < CU_DEVICE_ATTRIBUTE_MAX);
    *out = values[attribute];
    return CUDA_SUCCESS;
}

API(cuProfilerStart, 4000, void)
{
    ENTER();
    return CUDA_SUCCESS;
}

API(cuProfilerStop, 4000, void)
{
    ENTER();
    return CUDA_SUCCESS;
}
