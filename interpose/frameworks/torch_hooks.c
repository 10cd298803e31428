/* Traces PyTorch's CUDA tensors. Its allocator reports each one to its profiler through a function
 * in another library, so a preloaded definition gets the call first. That happens under the
 * allocator's lock, so the events are in the true order. CPU tensors need no hook: each is one call
 * to malloc. C++ exceptions pass through the hooks, so none relies on work after PyTorch's call. */
#include <stdlib.h>

#include "base/clock.h"
#include "interpose/core/state/capture.h"
#include "interpose/core/state/device.h"
#include "interpose/frameworks/torch.h"
#include "interpose/frameworks/torch_pools.h"
#include "interpose/holders/torch_calls.h"
#include "interpose/labels/shapes.h"
#include "interpose/memory/forward.h"
#include "interpose/process/origin.h"
#include "interpose/process/process.h"
#include "trace/record/fast_put.h"

EXPORT torch_usage_function report_usage __asm__(TORCH_REPORT_USAGE);
EXPORT void report_failure(int64_t size, size_t allocated, size_t reserved,
                           union torch_device device) __asm__(TORCH_REPORT_FAILURE);

ALWAYS_INLINE bool is_wanted(union torch_device device)
{
    return device.type == TORCH_DEVICE_CUDA && device_in_range(device.index) &&
           (LIKELY(recorder_fast_tid) || (process_is_active() && recorder_is_on()));
}

ALWAYS_INLINE struct origin origin_of_request(uint64_t size)
{
    torch_pools_forget_closed();
    struct origin origin = origin_of_tensor(size);
    origin.flags |= captures_are_open() ? FLAG_CAPTURE : 0;
    return origin;
}

/* PyTorch reports the size of the block: rounded up to its unit, and for a large tensor with a rest
 * that is too small to split off. */
static uint32_t take_rounding(uint64_t block_bytes)
{
    uint64_t wanted_bytes = request_wanted_bytes, rest_bytes = block_bytes - wanted_bytes;
    request_wanted_bytes = 0; /* a workspace is allocated without computing it */
    uint64_t unsplit_bytes = wanted_bytes > TORCH_SMALL_TENSOR_BYTES ? TORCH_SMALL_TENSOR_BYTES : 0;
    return wanted_bytes && rest_bytes < unsplit_bytes + TORCH_BLOCK_UNIT_BYTES ? rest_bytes : 0;
}

/* Every field is named, or the compiler would first clear the event with a slow `rep stos`. */
ALWAYS_INLINE void record_tensor(enum event_kind kind, void *address, uint64_t size,
                                 size_t reserved, int device, struct origin origin,
                                 uint32_t rounding)
{
    recorder_put_inline(&(struct event){.kind = kind,
                                        .t_ns = clock_now_ns(),
                                        .addr = (uintptr_t)address,
                                        .size = size,
                                        .block = reserved,
                                        .stream = 0,
                                        .dur_ns = 0,
                                        .wait_ns = 0,
                                        .tid = 0,
                                        .via = VIA_MALLOC,
                                        .stack = origin.stack,
                                        .scope = origin.scope,
                                        .label = origin.labels.label,
                                        .shape = origin.labels.shape,
                                        .rounding = rounding,
                                        .device = (int16_t)device,
                                        .memory = MEMORY_DEVICE,
                                        .owner = origin.owner,
                                        .flags = origin.flags});
}

void report_usage(void *address, int64_t change, size_t allocated, size_t reserved,
                  union torch_device device)
{
    bool wanted = is_wanted(device);
    if (wanted && change < 0)
        record_tensor(EVENT_TENSOR_FREE, address, -change, reserved, device.index,
                      (struct origin){0}, 0);
    else if (wanted)
        record_tensor(EVENT_TENSOR_ALLOC, address, change, reserved, device.index,
                      origin_of_request(change), take_rounding(change));
    torch_tell_profiler(address, change, allocated, reserved, device);
}

void report_failure(int64_t size, size_t allocated, size_t reserved, union torch_device device)
{
    if (is_wanted(device)) {
        struct call call = call_begin();
        call.origin = origin_of_request(size);
        call.origin.flags |= FLAG_TENSOR;
        request_record_failure(&call, MEMORY_DEVICE, VIA_MALLOC, device.index, size);
    }
    THEIRS(report_failure, TORCH_REPORT_FAILURE)(size, allocated, reserved, device);
}

/* Engine::execute, which starts a backward pass. */
#define EXECUTE_PARAMETERS                                                                   \
    void *engine, const void *roots, const void *inputs, bool keep_graph, bool create_graph, \
        bool accumulate, const void *outputs
#define EXECUTE_ARGUMENTS engine, roots, inputs, keep_graph, create_graph, accumulate, outputs

EXPORT struct torch_tensor_list execute(EXECUTE_PARAMETERS, bool option) __asm__(TORCH_EXECUTE);
EXPORT struct torch_tensor_list old_execute(EXECUTE_PARAMETERS) __asm__(TORCH_EXECUTE_UNTIL_2_15);

ALWAYS_INLINE bool begin_backward(void)
{
    if (process_is_active())
        origin_note_backward();
    return torch_calls_begin_backward(__builtin_frame_address(0));
}

struct torch_tensor_list execute(EXECUTE_PARAMETERS, bool option)
{
    bool began = begin_backward();
    struct torch_tensor_list gradients = THEIRS(execute, TORCH_EXECUTE)(EXECUTE_ARGUMENTS, option);
    torch_calls_end_backward(began);
    return gradients;
}

struct torch_tensor_list old_execute(EXECUTE_PARAMETERS)
{
    bool began = begin_backward();
    struct torch_tensor_list gradients =
        THEIRS(old_execute, TORCH_EXECUTE_UNTIL_2_15)(EXECUTE_ARGUMENTS);
    torch_calls_end_backward(began);
    return gradients;
}

/* at::empty. The operators for cuFFT and cuDNN's RNNs make both workspaces and results with it, and
 * only the scalar type tells them apart. */
static void note_empty(struct torch_sizes sizes, uint8_t type)
{
    origin_expects_bytes = type == TORCH_SCALAR_BYTE && sizes.count == 1 && *sizes.data > 0;
    shapes_note_type(type);
}

#define HOOK_EMPTY(name, chooser) \
    HOOK_AND_JUMP(name, chooser, note_empty(sizes, type), struct torch_sizes sizes, uint64_t type)
#define HOOK_STRIDED(name, chooser)                                                    \
    HOOK_AND_JUMP(name, chooser, ((void)sizes, (void)strides, shapes_note_type(type)), \
                  struct torch_sizes sizes, struct torch_sizes strides, uint64_t type)

HOOK_EMPTY(TORCH_EMPTY, torch_note_empty)
HOOK_EMPTY(TORCH_EMPTY_2_1, torch_note_old_empty)
HOOK_STRIDED(TORCH_EMPTY_STRIDED, torch_note_strided)
HOOK_STRIDED(TORCH_EMPTY_STRIDED_2_1, torch_note_old_strided)

/* The thread computes a storage's size with one of these, just before it allocates. That gives the
 * tensor's shape, and the size of a pinned one before PyTorch rounds it up to a power of two. */
EXPORT size_t contiguous_bytes(struct torch_sizes sizes, size_t item_bytes,
                               size_t offset) __asm__(TORCH_CONTIGUOUS_BYTES);
EXPORT size_t strided_bytes(struct torch_sizes sizes, struct torch_sizes strides, size_t item_bytes,
                            size_t offset) __asm__(TORCH_STRIDED_BYTES);

static size_t note_size(struct torch_sizes sizes, size_t item_bytes, size_t bytes)
{
    shapes_note_size(sizes, item_bytes, bytes);
    return request_wanted_bytes = bytes;
}

size_t contiguous_bytes(struct torch_sizes sizes, size_t item_bytes, size_t offset)
{
    return note_size(sizes, item_bytes,
                     THEIRS(contiguous_bytes, TORCH_CONTIGUOUS_BYTES)(sizes, item_bytes, offset));
}

size_t strided_bytes(struct torch_sizes sizes, struct torch_sizes strides, size_t item_bytes,
                     size_t offset)
{
    return note_size(
        sizes, item_bytes,
        THEIRS(strided_bytes, TORCH_STRIDED_BYTES)(sizes, strides, item_bytes, offset));
}
