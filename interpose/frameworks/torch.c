/* PyTorch's tensors. Its CUDA allocator tells its profiler of each one through a function in
 * another library, so a preloaded definition gets the call first. The hooks run under the
 * allocator's lock, which makes their order the true one. CPU tensors need no hook: each is one
 * call to malloc. */
#include "interpose/frameworks/torch.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/jump.h"
#include "base/log.h"
#include "interpose/core/capture.h"
#include "interpose/core/device.h"
#include "interpose/memory/forward.h"
#include "interpose/process/origin.h"
#include "interpose/process/process.h"
#include "trace/record/recorder.h"

#define REPORT_USAGE "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"
#define REPORT_FAILURE "_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE"
#define EXECUTE_GRAPH                                                                          \
    "_ZN5torch8autograd6Engine7executeERKSt6vectorINS0_4EdgeESaIS3_EERKS2_IN2at6TensorESaIS9_" \
    "EEbbbS7_"

#define EMPTY_CUDA                                                                              \
    "_ZN2at6detail10empty_cudaEN3c108ArrayRefIlEENS1_10ScalarTypeESt8optionalINS1_6DeviceEES5_" \
    "INS1_"                                                                                     \
    "12MemoryFormatEE"

enum { SCALAR_TYPE_BYTE = 0 };

struct tensor_vector {
    void *begin, *end, *capacity_end;
};

EXPORT void report_usage(void *address, int64_t change, size_t allocated, size_t reserved,
                         union torch_device device) __asm__(REPORT_USAGE);
EXPORT void report_failure(int64_t size, size_t allocated, size_t reserved,
                           union torch_device device) __asm__(REPORT_FAILURE);
EXPORT struct tensor_vector execute_graph(void *engine, const void *roots, const void *inputs,
                                          bool keep_graph, bool create_graph, bool accumulate,
                                          const void *outputs) __asm__(EXECUTE_GRAPH);

struct library_cursor {
    size_t to_skip;
    char *path; /* the caller frees it */
};

static int copy_library_path(struct dl_phdr_info *info, size_t size, void *data)
{
    (void)size;
    struct library_cursor *cursor = data;
    if (cursor->to_skip-- > 0)
        return 0;
    cursor->path = strdup(info->dlpi_name);
    return 1;
}

/* Keeps the library loaded if it, or one that it needs, has the name. */
static void *definition_in(const char *path, const char *name)
{
    void *library = *path ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    if (!library)
        return NULL;
    void *found = dlsym(library, name);
    Dl_info theirs, ours;
    if (found && dladdr(found, &theirs) && dladdr((void *)definition_in, &ours) &&
        theirs.dli_fbase != ours.dli_fbase)
        return found;
    dlclose(library);
    return NULL;
}

/* Python loads PyTorch outside the global scope, where RTLD_NEXT doesn't look. */
void *torch_find_definition(const char *name)
{
    int saved_errno = errno;
    void *found = dlsym(RTLD_NEXT, name);
    for (size_t i = 0; !found; i++) {
        struct library_cursor cursor = {.to_skip = i};
        dl_iterate_phdr(copy_library_path, &cursor);
        if (!cursor.path) {
            log_error("%s was called, but no loaded library defines it", name);
            abort();
        }
        found = definition_in(cursor.path, name);
        free(cursor.path);
    }
    errno = saved_errno;
    return found;
}

void *torch_find_beside(const void *code, const char *name)
{
    Dl_info library;
    return dladdr(code, &library) ? definition_in(library.dli_fname, name) : NULL;
}

static bool is_wanted(union torch_device device)
{
    return device.type == DEVICE_TYPE_CUDA && device_in_range(device.index) &&
           process_is_active() && recorder_is_on();
}

static struct origin origin_of_request(uint64_t size)
{
    struct origin origin = origin_of_tensor(size);
    origin.flags |= captures_are_open() ? FLAG_CAPTURE : 0;
    return origin;
}

void torch_tell_profiler(void *address, int64_t change, size_t allocated, size_t reserved,
                         union torch_device device)
{
    THEIRS(report_usage, REPORT_USAGE)(address, change, allocated, reserved, device);
}

void report_usage(void *address, int64_t change, size_t allocated, size_t reserved,
                  union torch_device device)
{
    if (is_wanted(device)) {
        struct origin origin = change < 0 ? (struct origin){0} : origin_of_request(change);
        recorder_put(&(struct event){.kind = change < 0 ? EVENT_TENSOR_FREE : EVENT_TENSOR_ALLOC,
                                     .t_ns = clock_now_ns(),
                                     .addr = (uintptr_t)address,
                                     .size = llabs(change),
                                     .block = reserved,
                                     .stack = origin.stack,
                                     .scope = origin.scope,
                                     .device = device.index,
                                     .memory = MEMORY_DEVICE,
                                     .owner = origin.owner,
                                     .flags = origin.flags});
    }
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
    THEIRS(report_failure, REPORT_FAILURE)(size, allocated, reserved, device);
}

/* C++ exceptions pass through, so nothing may be left to do after the call. */
struct tensor_vector execute_graph(void *engine, const void *roots, const void *inputs,
                                   bool keep_graph, bool create_graph, bool accumulate,
                                   const void *outputs)
{
    if (process_is_active())
        origin_note_backward();
    return THEIRS(execute_graph, EXECUTE_GRAPH)(engine, roots, inputs, keep_graph, create_graph,
                                                accumulate, outputs);
}

/* at::empty. The operators for cuFFT and cuDNN's RNNs make workspaces and results alike with it,
 * and only the type tells them apart. */
/* clang-format off */
__asm__(".pushsection .text\n .balign 16\n .globl " EMPTY_CUDA "\n"
        ".type " EMPTY_CUDA ", %function\n" EMPTY_CUDA ":\n" JUMP_VIA(torch_note_empty)
        ".size " EMPTY_CUDA ", . - " EMPTY_CUDA "\n .popsection\n");
/* clang-format on */

typedef void any_function(void);

__attribute__((used)) any_function *torch_note_empty(RESULT_ADDRESS const int64_t *sizes,
                                                     size_t dimensions, uint64_t type)
{
    origin_expects_bytes = (int8_t)type == SCALAR_TYPE_BYTE && dimensions == 1 && sizes[0] > 0;
    return THEIRS(any_function, EMPTY_CUDA);
}
