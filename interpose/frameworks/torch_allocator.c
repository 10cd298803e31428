#include "interpose/frameworks/torch_allocator.h"

#include "base/log.h"
#include "interpose/control/exports.h"
#include "interpose/core/arena_blocks.h"
#include "interpose/core/reclaim.h"
#include "interpose/core/state/capture.h"
#include "interpose/frameworks/torch.h"
#include "interpose/frameworks/torch_pools.h"
#include "interpose/frameworks/torch_stats.h"
#include "interpose/frameworks/torch_tensors.h"
#include "interpose/patch/vtable.h"
#include "interpose/process/lock.h"
#include "interpose/process/process.h"
#include "trace/record/notice.h"

static struct {
    struct torch_data_ptr (*allocate)(void *self, size_t size);
    void (*record_stream)(void *self, const struct torch_data_ptr *tensor,
                          struct torch_stream stream);
    void (*empty_pool)(void *self, struct torch_pool_id id);
    void (*empty_cache)(void *self);
    void *get_stats;
    void (*reset_peaks)(void *self, int8_t device);
    void (*reset_sums)(void *self, int8_t device);
    void (*set_fraction)(void *self, double fraction, int8_t device);
    void *share;
    int (*copy)(void *self, void *to, int to_device, const void *from, int from_device, size_t size,
                CUstream stream, bool are_peers);

    struct torch_stream (*current_stream)(int8_t device);
    CUstream (*stream_handle)(const struct torch_stream *stream);
    void (*make_string)(void *string, const char *bytes, size_t size, const void *allocator);
    int (*runtime_free)(void *address);
    int (*runtime_copy)(void *to, int to_device, const void *from, int from_device, size_t size,
                        CUstream stream);
} theirs;

static size_t stats_gap_bytes; /* this release's, from TORCH_RELEASES */

/* cudaFree(NULL) makes the device's primary context current, if the thread has none yet. */
static void *alloc_in_context(int device, size_t size)
{
    void *tensor;
    CUresult status = tensors_alloc(device, size, &tensor);
    if (UNLIKELY(status == CUDA_ERROR_INVALID_CONTEXT) && theirs.runtime_free(NULL) == 0)
        status = tensors_alloc(device, size, &tensor);
    return status == CUDA_SUCCESS ? tensor : NULL;
}

static struct torch_data_ptr allocate(void *self, size_t size)
{
    if (size > 0 && torch_open_pools == 0 && !captures_are_open()) {
        struct torch_stream stream = theirs.current_stream(TORCH_CURRENT_DEVICE);
        int device = (uint8_t)stream.device.index;
        void *tensor = stream.id == TORCH_DEFAULT_STREAM_ID ? alloc_in_context(device, size) : NULL;
        if (LIKELY(tensor))
            return (struct torch_data_ptr){tensor, tensors_free, tensor, stream.device};
    }
    return theirs.allocate(self, size);
}

static void record_stream(void *self, const struct torch_data_ptr *tensor,
                          struct torch_stream stream)
{
    if (tensor->deleter != tensors_free)
        theirs.record_stream(self, tensor, stream);
    else if (stream.id != TORCH_DEFAULT_STREAM_ID || stream.device.index != tensor->device.index)
        tensors_note_use(tensor->context, theirs.stream_handle(&stream), stream.device.index);
}

static void empty_arena(void)
{
    if (process_is_active() && !captures_are_open()) {
        tensors_wait_for_uses();
        reclaim_everything();
    }
}

static void empty_cache(void *self)
{
    theirs.empty_cache(self);
    empty_arena();
}

static void empty_pool(void *self, struct torch_pool_id id)
{
    theirs.empty_pool(self, id);
    if (id.first == 0 && id.second == 0)
        empty_arena();
}

VTABLE_LARGE_RESULT(get_stats, void *stats, void *self, int8_t device)
{
    vtable_call_for_large_result(stats, self, device, theirs.get_stats);
    shim_lock();
    bool added = torch_stats_add_to(device, stats, stats_gap_bytes);
    shim_unlock();
    if (!added)
        notice("torch_stats", "torch.cuda.memory_stats() leaves out the tensors on the arena: this "
                              "build of PyTorch lays its statistics out in an unknown way");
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

/* The importing PyTorch takes a string of just a CUipcMemHandle for cudaIpcOpenMemHandle. */
VTABLE_LARGE_RESULT(share, struct torch_shareable_handle *out, void *self, void *address)
{
    CUdeviceptr addr = (uintptr_t)address, base;
    CUipcMemHandle handle;
    if (!arena_has(addr) || arena_block_range(&base, NULL, addr) != CUDA_SUCCESS)
        return vtable_call_for_large_result(out, self, (intptr_t)address, theirs.share);
    if (exports_get_handle(&handle, base) != CUDA_SUCCESS) {
        log_error("this tensor on the arena can't be shared with another process; clone it under "
                  "torch.cuda.stream(torch.cuda.Stream()), or use --replace-torch-allocator=off");
        /* It throws "invalid device pointer". */
        return vtable_call_for_large_result(out, self, (intptr_t)address, theirs.share);
    }
    char std_allocator = 0; /* an empty class */
    out->offset = (int64_t)(addr - base);
    theirs.make_string(&out->string, handle.reserved, sizeof handle, &std_allocator);
    return out;
}

/* cudaMemcpyAsync can't reach cuMemMap memory on a device without peer access. */
static int copy(void *self, void *to, int to_device, const void *from, int from_device, size_t size,
                CUstream stream, bool are_peers)
{
    if (to_device != from_device && !are_peers)
        return theirs.runtime_copy(to, to_device, from, from_device, size, stream);
    return theirs.copy(self, to, to_device, from, from_device, size, stream, are_peers);
}

const char *torch_allocator_replace(const struct torch_methods *methods)
{
    if (!methods->signature)
        return "it isn't the native one, or libc10_cuda.so is stripped";
#define GAP_IF_MATCHING(first, last, known, gap_bytes) methods->signature == (known) ? (gap_bytes):
    stats_gap_bytes = TORCH_RELEASES(GAP_IF_MATCHING) SIZE_MAX;
    /* A newer release may have kept its methods and changed a layout, so its version counts too. */
    if (stats_gap_bytes == SIZE_MAX || torch_version() > TORCH_VERSION_OF(2, TORCH_NEWEST_MINOR))
        return "only the releases from " TORCH_CHECKED_RELEASES " are checked";

    theirs.current_stream = torch_find(TORCH_CURRENT_STREAM);
    theirs.stream_handle = torch_find(TORCH_STREAM_HANDLE);
    theirs.runtime_free = torch_find_beside(theirs.current_stream, "cudaFree");
    theirs.runtime_copy = torch_find_beside(theirs.current_stream, "cudaMemcpyPeerAsync");
    theirs.make_string =
        torch_find_beside(theirs.current_stream, methods->slots[METHOD_NAME_AS_CXX11_STRING]
                                                     ? CXX11_STRING_CONSTRUCTOR
                                                     : CXX98_STRING_CONSTRUCTOR);
#define OVERRIDE(NAME, name) torch_override(methods, METHOD_##NAME, name, &theirs.name)
    if (!(theirs.stream_handle && theirs.make_string && theirs.runtime_free &&
          theirs.runtime_copy && OVERRIDE(ALLOCATE, allocate) &&
          OVERRIDE(RECORD_STREAM, record_stream) &&
          (OVERRIDE(EMPTY_POOL, empty_pool) || OVERRIDE(EMPTY_CACHE, empty_cache)) &&
          OVERRIDE(GET_STATS, get_stats) && OVERRIDE(RESET_PEAKS, reset_peaks) &&
          OVERRIDE(RESET_SUMS, reset_sums) && OVERRIDE(SET_FRACTION, set_fraction) &&
          OVERRIDE(SHARE, share) && OVERRIDE(COPY, copy) && methods->slots[METHOD_BEGIN_POOL] &&
          methods->slots[METHOD_END_POOL]))
        return "this build lacks a function that the releases have";
#undef OVERRIDE
    return NULL;
}
