/* MEMPOOL_REPLACE_TORCH_ALLOCATOR: some methods of PyTorch's CUDA allocator become ours.
 *
 * Tensors of the default stream go to the arena. All others go on to PyTorch's own method: those of
 * other streams, of graphs and of memory pools, and any that don't fit. So graphs work, and a
 * failure is PyTorch's own exception. Exceptions pass through, so no lock is held across a call. */
#include <pthread.h>
#include <unistd.h>

#include "base/log.h"
#include "interpose/core/arena_blocks.h"
#include "interpose/core/capture.h"
#include "interpose/core/reclaim.h"
#include "interpose/frameworks/torch.h"
#include "interpose/frameworks/torch_stats.h"
#include "interpose/frameworks/torch_tensors.h"
#include "interpose/frameworks/vtable.h"
#include "interpose/process/lock.h"
#include "interpose/process/process.h"

#define COUNT_DEVICES "_ZN3c104cuda28device_count_ensure_non_zeroEv"
#define CURRENT_STREAM "_ZN3c104cuda20getCurrentCUDAStreamEa"
#define STREAM_HANDLE "_ZNK3c104cuda10CUDAStream6streamEv"
#define ALLOCATOR "_ZN3c104cuda20CUDACachingAllocator9allocatorE"
#define METHOD(name) "_ZN3c104cuda20CUDACachingAllocator6Native22NativeCachingAllocator" name

/* c10::DataPtr, with libstdc++'s unique_ptr in the middle. */
struct data_ptr {
    void *data;
    void (*deleter)(void *context);
    void *context;
    union torch_device device;
};

/* c10::cuda::CUDAStream. */
struct torch_stream {
    union torch_device device;
    int64_t id;
};
enum { DEFAULT_STREAM_ID = 0, THREADS_DEVICE = -1 };

struct pool_id {
    uint64_t first, second;
};

static struct {
    struct data_ptr (*allocate)(void *self, size_t size);
    void (*record_stream)(void *self, const struct data_ptr *tensor, struct torch_stream stream);
    void (*begin_pool)(void *self, int8_t device, struct pool_id id, void *filter);
    void (*end_pool)(void *self, int8_t device, struct pool_id id);
    void (*empty_cache)(void *self, struct pool_id id);
    void *get_stats;
    void (*reset_peaks)(void *self, int8_t device);
    void (*reset_sums)(void *self, int8_t device);
    void (*set_fraction)(void *self, double fraction, int8_t device);
    void *share;
    int (*copy)(void *self, void *to, int to_device, const void *from, int from_device, size_t size,
                CUstream stream, bool are_peers);

    struct torch_stream (*current_stream)(int8_t device);
    CUstream (*stream_handle)(const struct torch_stream *stream);
    int (*runtime_free)(void *address);
    int (*runtime_copy)(void *to, int to_device, const void *from, int from_device, size_t size,
                        CUstream stream);
} theirs;

static atomic_int open_pools; /* of graphs and torch.cuda.MemPool */

/* The runtime gives a thread its context with its first call, which this may have to be. */
static bool enter_context(int device)
{
    return (LIKELY(process_is_active()) && LIKELY(tensors_have_context(device))) ||
           (theirs.runtime_free(NULL) == 0 && process_is_active() && tensors_have_context(device));
}

static struct data_ptr allocate(void *self, size_t size)
{
    if (size > 0 && open_pools == 0 && !captures_are_open()) {
        struct torch_stream stream = theirs.current_stream(THREADS_DEVICE);
        int device = (uint8_t)stream.device.index;
        void *tensor = stream.id == DEFAULT_STREAM_ID && enter_context(device)
                           ? tensors_take(device, size)
                           : NULL;
        if (LIKELY(tensor))
            return (struct data_ptr){tensor, tensors_give, tensor, stream.device};
    }
    return theirs.allocate(self, size);
}

static void record_stream(void *self, const struct data_ptr *tensor, struct torch_stream stream)
{
    if (tensor->deleter != tensors_give)
        theirs.record_stream(self, tensor, stream);
    else if (stream.id != DEFAULT_STREAM_ID || stream.device.index != tensor->device.index)
        tensors_note_use(tensor->context, theirs.stream_handle(&stream), stream.device.index);
}

static void begin_pool(void *self, int8_t device, struct pool_id id, void *filter)
{
    theirs.begin_pool(self, device, id, filter);
    open_pools++;
}

static void end_pool(void *self, int8_t device, struct pool_id id)
{
    theirs.end_pool(self, device, id);
    open_pools--;
}

static void empty_cache(void *self, struct pool_id id)
{
    theirs.empty_cache(self, id);
    if (id.first == 0 && id.second == 0 && process_is_active() && !captures_are_open()) {
        tensors_wait_for_uses();
        reclaim_everything();
    }
}

VTABLE_LARGE_RESULT(get_stats, struct torch_stats *stats, void *self, int8_t device)
{
    vtable_call_for_large_result(stats, self, device, theirs.get_stats);
    shim_lock();
    torch_stats_add_to(device, stats);
    shim_unlock();
    return stats;
}

static void reset_peaks(void *self, int8_t device)
{
    theirs.reset_peaks(self, device);
    shim_lock();
    torch_stats_reset_peaks(device);
    shim_unlock();
}

static void reset_sums(void *self, int8_t device)
{
    theirs.reset_sums(self, device);
    shim_lock();
    torch_stats_reset_sums(device);
    shim_unlock();
}

static void set_fraction(void *self, double fraction, int8_t device)
{
    if (fraction < 1)
        log_error("PyTorch's memory fraction doesn't cap tensors on the arena; use MEMPOOL_LIMIT");
    theirs.set_fraction(self, fraction, device);
}

/* PyTorch goes on to throw "invalid device pointer". */
VTABLE_LARGE_RESULT(share, void *handle, void *self, void *address)
{
    if (arena_has((uintptr_t)address))
        log_error("a tensor on the arena can't be shared with another process; clone it under "
                  "torch.cuda.stream(torch.cuda.Stream()), or leave out --replace-torch-allocator");
    return vtable_call_for_large_result(handle, self, (intptr_t)address, theirs.share);
}

/* A plain copy can't reach mapped memory on a device that is no peer. */
static int copy(void *self, void *to, int to_device, const void *from, int from_device, size_t size,
                CUstream stream, bool are_peers)
{
    if (to_device != from_device && !are_peers)
        return theirs.runtime_copy(to, to_device, from, from_device, size, stream);
    return theirs.copy(self, to, to_device, from, from_device, size, stream, are_peers);
}

static void replace_methods(void)
{
#define ROW(name, method)                                       \
    {                                                           \
        METHOD(name), (void *)(method), (void **)&theirs.method \
    }
    static const struct vtable_row rows[] = {
        ROW("8allocateEm", allocate),
        ROW("12recordStreamERKNS_7DataPtrENS0_10CUDAStreamE", record_stream),
        ROW("19beginAllocateToPoolEaSt4pairIyyESt8functionIFbP11CUstream_stEE", begin_pool),
        ROW("17endAllocateToPoolEaSt4pairIyyE", end_pool),
        ROW("10emptyCacheESt4pairIyyE", empty_cache),
        ROW("14getDeviceStatsEa", get_stats),
        ROW("14resetPeakStatsEa", reset_peaks),
        ROW("21resetAccumulatedStatsEa", reset_sums),
        ROW("17setMemoryFractionEda", set_fraction),
        ROW("14shareIpcHandleEPv", share),
        ROW("11memcpyAsyncEPviPKvimP11CUstream_stb", copy),
    };
#undef ROW
    theirs.current_stream = torch_find_definition(CURRENT_STREAM);
    theirs.stream_handle = torch_find_definition(STREAM_HANDLE);
    theirs.runtime_free = torch_find_beside(theirs.current_stream, "cudaFree");
    theirs.runtime_copy = torch_find_beside(theirs.current_stream, "cudaMemcpyPeerAsync");
    void **allocator = torch_find_beside(theirs.current_stream, ALLOCATOR);
    if (allocator && theirs.runtime_free && theirs.runtime_copy &&
        vtable_replace(*allocator, theirs.current_stream, rows, COUNT_OF(rows)))
        return;
    log_error(
        "can't replace this PyTorch's allocator: it isn't the native one, or its methods have "
        "other names; use MEMPOOL_POOL=arena MEMPOOL_FREE=barrier "
        "PYTORCH_NO_CUDA_MEMORY_CACHING=1 instead");
    _exit(STATUS_BAD_OPTION);
}

/* PyTorch calls this as it starts CUDA, just before it starts its allocator. */
EXPORT int8_t count_devices(void) __asm__(COUNT_DEVICES);

int8_t count_devices(void)
{
    static pthread_once_t replaced = PTHREAD_ONCE_INIT;
    int8_t count = THEIRS(count_devices, COUNT_DEVICES)();
    process_configure();
    if (settings.replace_torch && settings.pool == POOL_ARENA)
        pthread_once(&replaced, replace_methods);
    return count;
}
