#include "interpose/stacks/roles.h"

#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>

#include "base/macros.h"
#include "interpose/stacks/python.h"
#include "trace/event.h"
#include "trace/text.h"

enum symbols_read {
    NO_SYMBOLS,
    ALL_SYMBOLS,
    HOST_SYMBOLS /* all with host tracing, else exports */
};

/* The first match counts. A name with a slash is any part of the path; others start the file's
 * name, since wheels add a hash to it. */
static const struct library_row {
    const char *name;
    enum role_kind kind;
    enum owner owner;
    enum symbols_read symbols;
} library_rows[] = {
    {"libmempool", ROLE_SHIM, OWNER_PROGRAM, NO_SYMBOLS},
    {"libcudnn", ROLE_LIBRARY, OWNER_DNN, NO_SYMBOLS},
    {"libcublas", ROLE_LIBRARY, OWNER_BLAS, NO_SYMBOLS},
    {"libnccl", ROLE_LIBRARY, OWNER_NCCL, NO_SYMBOLS},
    {"libcufft", ROLE_LIBRARY, OWNER_FFT, NO_SYMBOLS},
    {"libdnnl", ROLE_LIBRARY, OWNER_ONEDNN, NO_SYMBOLS},
    {"libmkldnn", ROLE_LIBRARY, OWNER_ONEDNN, NO_SYMBOLS},
    {"libcudart", ROLE_CONDUIT, OWNER_PROGRAM, NO_SYMBOLS},
    {"libcuda.so", ROLE_CONDUIT, OWNER_PROGRAM, NO_SYMBOLS},
    {"libcupti", ROLE_CONDUIT, OWNER_PROGRAM, NO_SYMBOLS},
    {"libToolsInjection", ROLE_CONDUIT, OWNER_PROGRAM, NO_SYMBOLS},
    {"libc.so", ROLE_CONDUIT, OWNER_PROGRAM, NO_SYMBOLS},
    {"libc-2.", ROLE_CONDUIT, OWNER_PROGRAM, NO_SYMBOLS},
    {"libstdc++", ROLE_CONDUIT, OWNER_PROGRAM, NO_SYMBOLS},
    {"/cupy_backends/cuda/api/", ROLE_CONDUIT, OWNER_PROGRAM, NO_SYMBOLS},
    {"libcusolver", ROLE_HELPER, OWNER_PROGRAM, NO_SYMBOLS},
    {"libcusparse", ROLE_HELPER, OWNER_PROGRAM, NO_SYMBOLS},
    {"libcurand", ROLE_HELPER, OWNER_PROGRAM, NO_SYMBOLS},
    {"libmkl_", ROLE_HELPER, OWNER_PROGRAM, NO_SYMBOLS},
    {"libc10_cuda", ROLE_CACHE, OWNER_TORCH, ALL_SYMBOLS},
    {"libc10", ROLE_CACHE, OWNER_TORCH, NO_SYMBOLS},
    {"libtorch_cuda.", ROLE_FRAMEWORK, OWNER_TORCH, ALL_SYMBOLS},
    {"libtorch_cpu", ROLE_FRAMEWORK, OWNER_TORCH, HOST_SYMBOLS},
    {"libtorch_", ROLE_FRAMEWORK, OWNER_TORCH, NO_SYMBOLS},
    {"/cupy/cuda/memory.", ROLE_CACHE, OWNER_CUPY, ALL_SYMBOLS},
    {"/cupy/cuda/pinned_memory.", ROLE_CACHE, OWNER_CUPY, NO_SYMBOLS},
    {"/site-packages/cupy/", ROLE_UNCACHED, OWNER_CUPY, NO_SYMBOLS},
    {"/dist-packages/cupy/", ROLE_UNCACHED, OWNER_CUPY, NO_SYMBOLS},
    {"xla_cuda_plugin", ROLE_FRAMEWORK, OWNER_JAX, NO_SYMBOLS},
    {"/jaxlib/", ROLE_FRAMEWORK, OWNER_JAX, NO_SYMBOLS},
    {"libpython", ROLE_PROGRAM, OWNER_PROGRAM, ALL_SYMBOLS},
};

/* How symbols start: those of libraries that were linked statically, and the frameworks', mangled.
 */
#define TORCH_ALLOCATORS "_ZN3c104cuda20CUDACachingAllocator"
#define TORCH_NATIVE_ALLOCATOR TORCH_ALLOCATORS "6Native22NativeCachingAllocator"
#define CUPY_POOL "__pyx_f_4cupy_4cuda_6memory_22SingleDeviceMemoryPool_"
#define SYMBOL(prefix, kind, owner)             \
    {                                           \
        prefix, sizeof(prefix) - 1, kind, owner \
    }
static const struct symbol_row {
    const char *prefix;
    size_t length;
    enum role_kind kind;
    enum owner owner;
} symbol_rows[] = {
    SYMBOL("cudnn", ROLE_LIBRARY, OWNER_DNN),
    SYMBOL("cublas", ROLE_LIBRARY, OWNER_BLAS),
    SYMBOL("cufft", ROLE_LIBRARY, OWNER_FFT),
    SYMBOL("nccl", ROLE_LIBRARY, OWNER_NCCL),
    SYMBOL("pnccl", ROLE_LIBRARY, OWNER_NCCL),
    SYMBOL("_Z16ncclAsyncJobMain", ROLE_LIBRARY, OWNER_NCCL),
    SYMBOL("_Z16ncclProxyService", ROLE_LIBRARY, OWNER_NCCL),
    SYMBOL("dnnl_", ROLE_LIBRARY, OWNER_ONEDNN),
    SYMBOL("_ZN4dnnl4impl", ROLE_LIBRARY, OWNER_ONEDNN),
    SYMBOL("_ZN5ideep", ROLE_LIBRARY, OWNER_ONEDNN), /* makes oneDNN's buffers for PyTorch */
    SYMBOL(TORCH_ALLOCATORS "15CudaMallocAsync", ROLE_UNCACHED, OWNER_TORCH),
    /* These call the driver themselves only when the cache is off. */
    SYMBOL(TORCH_NATIVE_ALLOCATOR "8allocateE", ROLE_UNCACHED, OWNER_TORCH),
    SYMBOL(TORCH_NATIVE_ALLOCATOR "9raw_allocE", ROLE_UNCACHED, OWNER_TORCH),
    SYMBOL(TORCH_NATIVE_ALLOCATOR "21raw_alloc_with_streamE", ROLE_UNCACHED, OWNER_TORCH),
    SYMBOL("_ZL46__pyx_pw_4cupy_4cuda_6memory_6Memory_1__init__", ROLE_EITHER, OWNER_CUPY),
    SYMBOL("_ZL59" CUPY_POOL "malloc", ROLE_FRAMEWORK, OWNER_CUPY),
    SYMBOL("_ZL64" CUPY_POOL "_try_malloc", ROLE_FRAMEWORK, OWNER_CUPY),
    SYMBOL("_ZN2at4cuda15getNewWorkspace", ROLE_WORKSPACE, OWNER_BLAS),
    SYMBOL("_ZN2at4cuda21setWorkspaceForHandle", ROLE_WORKSPACE, OWNER_BLAS),
    SYMBOL("_ZN2at4cuda22getCUDABlasLtWorkspace", ROLE_WORKSPACE, OWNER_BLAS),
    SYMBOL("_ZN2at4cuda24getCurrentCUDABlasHandle", ROLE_WORKSPACE, OWNER_BLAS),
    SYMBOL("_ZN2at4cuda25getNewCUDABlasLtWorkspace", ROLE_WORKSPACE, OWNER_BLAS),
    SYMBOL("_ZN2at4cuda4blas", ROLE_WORKSPACE, OWNER_BLAS),
    SYMBOL("_ZN2at6native13run_conv_plan", ROLE_WORKSPACE, OWNER_DNN),
    SYMBOL("_ZN2at6native19run_conv_plan_fused", ROLE_WORKSPACE, OWNER_DNN),
    SYMBOL("_ZN2at6native25generate_and_filter_plans", ROLE_WORKSPACE, OWNER_DNN),
    SYMBOL("_ZN2at6native16algorithm_search", ROLE_WORKSPACE, OWNER_DNN),
    SYMBOL("_ZN2at6native19run_cudnn_SDP_", ROLE_WORKSPACE, OWNER_DNN),
    SYMBOL("_ZN2at6native32run_cudnn_SDP_", ROLE_WORKSPACE, OWNER_DNN),
    SYMBOL("_ZN2at6native12_GLOBAL__N_19_exec_fftE", ROLE_OPERATOR, OWNER_FFT),
    SYMBOL("_ZN2at6native10_cudnn_rnnE", ROLE_OPERATOR, OWNER_DNN),
    SYMBOL("_ZN2at6native19_cudnn_rnn_backwardE", ROLE_OPERATOR, OWNER_DNN),
    SYMBOL("_ZN2at6native25_cudnn_init_dropout_stateE", ROLE_OPERATOR, OWNER_DNN),
    SYMBOL("_ZN2at6native16cudnn_batch_normE", ROLE_OPERATOR, OWNER_DNN),
    SYMBOL("_ZN2at6native20cudnn_batch_norm_outE", ROLE_OPERATOR, OWNER_DNN),
    SYMBOL("_ZN2at6native25cudnn_batch_norm_backwardE", ROLE_OPERATOR, OWNER_DNN),
    SYMBOL("_ZN2at6native15_cudnn_ctc_lossE", ROLE_OPERATOR, OWNER_DNN),
    SYMBOL("_ZN2at6native22_cudnn_ctc_loss_tensorE", ROLE_OPERATOR, OWNER_DNN),
    SYMBOL("_ZN5torch8autograd6Engine17evaluate_function", ROLE_BACKWARD, OWNER_TORCH),
    SYMBOL("_ZN5torch8autograd6Engine11thread_init", ROLE_WORKER, OWNER_TORCH),
};

struct role_range {
    uintptr_t start, end;
    struct role role;
};

enum { MAX_NODES = 4096 }; /* PyTorch has some 700 */
static char *node_names[MAX_NODES];
static uint16_t last_node;

static _Atomic bool expects_host_calls;

void roles_expect_host_calls(void)
{
    if (!expects_host_calls)
        expects_host_calls = true;
}

const char *role_node_name(uint16_t node)
{
    return node_names[node];
}

static const char *after(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

/* Numbers the node whose method this is, if it is torch::autograd::[generated::]NAME::apply. */
static uint16_t node_of(const char *symbol)
{
    const char *inner = after(symbol, "_ZN5torch8autograd");
    if (!inner || last_node + 1 == MAX_NODES)
        return 0;
    const char *generated = after(inner, "9generated");
    char *name;
    size_t length = strtoul(generated ? generated : inner, &name, 10);
    if (length == 0 || length > strlen(name) || !after(name + length, "5applyEO"))
        return 0;
    node_names[last_node + 1] = strndup(name, length);
    return node_names[last_node + 1] ? ++last_node : 0;
}

static struct role role_of_symbol(const char *symbol)
{
    for (const struct symbol_row *row = symbol_rows; row < symbol_rows + COUNT_OF(symbol_rows);
         row++)
        if (*symbol == *row->prefix && strncmp(symbol, row->prefix, row->length) == 0)
            return (struct role){row->kind, row->owner, 0};
    uint16_t node = node_of(symbol);
    return node ? (struct role){ROLE_BACKWARD, OWNER_TORCH, node} : (struct role){0};
}

struct survey {
    struct text_buffer ranges;
    struct python_functions python;
};

static void survey_symbol(const struct function_symbol *symbol, void *context)
{
    struct survey *survey = context;
    python_note_function(&survey->python, symbol->name, symbol->start);
    struct role_range range = {symbol->start, symbol->end, role_of_symbol(symbol->name)};
    if (range.role.kind != ROLE_PROGRAM)
        text_append(&survey->ranges, (const char *)&range, sizeof range);
}

static bool is_set_to(const char *variable, const char *value)
{
    const char *text = getenv(variable);
    return text && strcasecmp(text, value) == 0;
}

static bool is_cache_off(const char *file)
{
    if (after(file, "libc10_cuda"))
        return is_set_to("PYTORCH_NO_CUDA_MEMORY_CACHING", "1");
    return after(file, "xla_cuda_plugin") && is_set_to("XLA_PYTHON_CLIENT_ALLOCATOR", "platform");
}

static bool contains(const struct image *image, uintptr_t address)
{
    return image->start <= address && address < image->end;
}

static struct library_row library_of(const struct image *image)
{
    if (contains(image, (uintptr_t)library_of))
        return (struct library_row){.kind = ROLE_SHIM};
    if (contains(image, getauxval(AT_ENTRY)))
        return (struct library_row){.kind = ROLE_PROGRAM, .symbols = ALL_SYMBOLS};
    const char *file = basename(image->path);
    for (size_t i = 0; i < COUNT_OF(library_rows); i++) {
        struct library_row row = library_rows[i];
        if (row.name[0] == '/' ? !strstr(image->path, row.name) : !after(file, row.name))
            continue;
        if (is_cache_off(file))
            row.kind = ROLE_UNCACHED;
        return row;
    }
    return (struct library_row){.kind = ROLE_PROGRAM};
}

static int by_start(const void *left, const void *right)
{
    const struct role_range *a = left, *b = right;
    return (a->start > b->start) - (a->start < b->start);
}

struct role_map role_map_of(const struct image *image)
{
    struct library_row library = library_of(image);
    struct survey survey = {0};
    if (library.symbols != NO_SYMBOLS)
        image_visit_functions(image, library.symbols == ALL_SYMBOLS || expects_host_calls,
                              survey_symbol, &survey);
    struct role_map map = {.usual = {library.kind, library.owner, 0},
                           .ranges = (struct role_range *)survey.ranges.data,
                           .count = survey.ranges.size / sizeof(struct role_range)};
    if (map.count > 0)
        qsort(map.ranges, map.count, sizeof *map.ranges, by_start);
    if (python_attach(&survey.python, image))
        map.usual.kind = ROLE_PYTHON;
    return map;
}

static int by_address(const void *key, const void *element)
{
    uintptr_t pc = *(const uintptr_t *)key;
    const struct role_range *range = element;
    return (pc >= range->end) - (pc < range->start);
}

struct role role_at(const struct role_map *map, uintptr_t pc)
{
    const struct role_range *range =
        map->count ? bsearch(&pc, map->ranges, map->count, sizeof *range, by_address) : NULL;
    return range ? range->role : map->usual;
}
