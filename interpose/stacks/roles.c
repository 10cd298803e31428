#include "interpose/stacks/roles.h"

#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>

#include "base/array.h"
#include "base/macros.h"
#include "interpose/frameworks/abi/caches.h"
#include "interpose/frameworks/abi/cupy.h"
#include "interpose/frameworks/abi/torch.h"
#include "interpose/frameworks/abi/xla.h"
#include "interpose/stacks/expected.h"
#include "interpose/stacks/python/frames.h"
#include "trace/event.h"
#include "trace/text.h"

enum symbols_read {
    NO_SYMBOLS,
    ALL_SYMBOLS,
    HOST_SYMBOLS /* all with host tracing, else exports */
};

/* The first match counts. A name with a slash matches anywhere in the path. Others match the start
 * of the file name, since auditwheel appends a hash to it. */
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
    {"libcudart", ROLE_FORWARDER, OWNER_PROGRAM, NO_SYMBOLS},
    {"libcuda.so", ROLE_FORWARDER, OWNER_PROGRAM, NO_SYMBOLS},
    {"libcupti", ROLE_FORWARDER, OWNER_PROGRAM, NO_SYMBOLS},
    {"libToolsInjection", ROLE_FORWARDER, OWNER_PROGRAM, NO_SYMBOLS},
    {"libc.so", ROLE_FORWARDER, OWNER_PROGRAM, NO_SYMBOLS},
    {"libc-2.", ROLE_FORWARDER, OWNER_PROGRAM, NO_SYMBOLS},
    {"libstdc++", ROLE_FORWARDER, OWNER_PROGRAM, NO_SYMBOLS},
    {"/cupy_backends/cuda/api/", ROLE_FORWARDER, OWNER_PROGRAM, NO_SYMBOLS},
    {"/cuda/bindings/", ROLE_FORWARDER, OWNER_PROGRAM, NO_SYMBOLS},
    {"libcusolver", ROLE_HELPER, OWNER_PROGRAM, NO_SYMBOLS},
    {"libcusparse", ROLE_HELPER, OWNER_PROGRAM, NO_SYMBOLS},
    {"libcurand", ROLE_HELPER, OWNER_PROGRAM, NO_SYMBOLS},
    {"libmkl_", ROLE_HELPER, OWNER_PROGRAM, NO_SYMBOLS},
    {"libc10_cuda", ROLE_CACHE, OWNER_TORCH, ALL_SYMBOLS},
    {"libc10", ROLE_CACHE, OWNER_TORCH, NO_SYMBOLS},
    {"libtorch_cuda.", ROLE_FRAMEWORK, OWNER_TORCH, ALL_SYMBOLS},
    {"libtorch_cpu", ROLE_FRAMEWORK, OWNER_TORCH, HOST_SYMBOLS},
    {"libtorch_", ROLE_FRAMEWORK, OWNER_TORCH, NO_SYMBOLS},
    /* vLLM's pluggable allocator, which also maps PyTorch's segments again after a sleep. */
    {"cumem_allocator.", ROLE_CACHE, OWNER_TORCH, NO_SYMBOLS},
    {CUPY_MEMORY_FILE, ROLE_CACHE, OWNER_CUPY, ALL_SYMBOLS},
    {"/cupy/cuda/pinned_memory.", ROLE_CACHE, OWNER_CUPY, NO_SYMBOLS},
    {"/site-packages/cupy/", ROLE_UNCACHED, OWNER_CUPY, NO_SYMBOLS},
    {"/dist-packages/cupy/", ROLE_UNCACHED, OWNER_CUPY, NO_SYMBOLS},
    {JAX_LIBRARY, ROLE_FRAMEWORK, OWNER_JAX, NO_SYMBOLS},
    {"/jaxlib/", ROLE_FRAMEWORK, OWNER_JAX, NO_SYMBOLS},
    {TENSORFLOW_LIBRARY, ROLE_FRAMEWORK, OWNER_TENSORFLOW, NO_SYMBOLS},
    {"libtensorflow_cc", ROLE_FRAMEWORK, OWNER_TENSORFLOW, NO_SYMBOLS},
    {"libonnxruntime_providers_cuda", ROLE_FRAMEWORK, OWNER_ONNXRUNTIME, NO_SYMBOLS},
    {"libggml-cuda", ROLE_UNCACHED, OWNER_GGML, ALL_SYMBOLS},
    {"librmm", ROLE_UNCACHED, OWNER_RMM, ALL_SYMBOLS},
    /* Older releases inline a pool's constructor into this module's stripped code. */
    {"/rmm/pylibrmm/memory_resource", ROLE_SEGMENT, OWNER_RMM, ALL_SYMBOLS},
    {"libpython", ROLE_PROGRAM, OWNER_PROGRAM, ALL_SYMBOLS},
};

/* By the start of the symbol: libraries that were linked statically, and then the frameworks. */
#define SYMBOL(prefix, kind, owner) {prefix, sizeof(prefix) - 1, kind, owner},
static const struct symbol_row {
    const char *prefix;
    size_t length;
    enum role_kind kind;
    enum owner owner;
} symbol_rows[] = {
    /* clang-format off */
    SYMBOL("cudnn", ROLE_LIBRARY, OWNER_DNN)
    SYMBOL("cublas", ROLE_LIBRARY, OWNER_BLAS)
    SYMBOL("cufft", ROLE_LIBRARY, OWNER_FFT)
    SYMBOL("nccl", ROLE_LIBRARY, OWNER_NCCL)
    SYMBOL("pnccl", ROLE_LIBRARY, OWNER_NCCL)
    SYMBOL("_Z16ncclAsyncJobMain", ROLE_LIBRARY, OWNER_NCCL)
    SYMBOL("_Z16ncclProxyService", ROLE_LIBRARY, OWNER_NCCL)
    SYMBOL("dnnl_", ROLE_LIBRARY, OWNER_ONEDNN)
    SYMBOL("_ZN4dnnl4impl", ROLE_LIBRARY, OWNER_ONEDNN)
    TORCH_ROLES(SYMBOL)
    CUPY_ROLES(SYMBOL)
    GGML_ROLES(SYMBOL)
    /* clang-format on */
};

struct role_range {
    uintptr_t start, end;
    struct role role;
};

enum { MAX_NODES = 4096 }; /* PyTorch has some 700 */
static const char *node_names[MAX_NODES] = {
    [NODE_AUTOCAST] = AUTOCAST_FUNCTION, [NODE_CUDNN_SEARCH] = CUDNN_SEARCH_FUNCTION};
static uint16_t last_node = FIRST_AUTOGRAD_NODE - 1;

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

static const char *skip_prefix(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

/* Numbers the node whose method this is, if it is torch::autograd::[generated::]NAME::apply. */
static uint16_t node_of(const char *symbol)
{
    const char *inner = skip_prefix(symbol, TORCH_NODE_NAMESPACE);
    if (!inner || last_node + 1 == MAX_NODES)
        return 0;
    const char *generated = skip_prefix(inner, TORCH_NODE_GENERATED);
    char *name;
    size_t length = strtoul(generated ? generated : inner, &name, 10);
    if (length == 0 || length > strlen(name) || !skip_prefix(name + length, TORCH_NODE_METHOD))
        return 0;
    node_names[last_node + 1] = strndup(name, length);
    return node_names[last_node + 1] ? ++last_node : 0;
}

static uint16_t named_frame_of(const char *symbol)
{
#define RETURN_IF_NAMED(prefix, node) \
    if (skip_prefix(symbol, prefix))  \
        return node;
    TORCH_NAMED_FRAMES(RETURN_IF_NAMED)
    return 0;
}

static struct role role_in_rmm(const char *symbol)
{
    static const char *const caches[] = {RMM_CACHES};
    for (size_t i = 0; i < COUNT_OF(caches); i++)
        if (strstr(symbol, caches[i]))
            return (struct role){ROLE_SEGMENT, OWNER_RMM, 0};
    return (struct role){ROLE_UNCACHED, OWNER_RMM, 0};
}

static struct role role_of_symbol(const char *symbol)
{
    if (skip_prefix(symbol, RMM_NAMESPACE))
        return role_in_rmm(symbol);
    for (const struct symbol_row *row = symbol_rows; row < symbol_rows + COUNT_OF(symbol_rows);
         row++)
        if (*symbol == *row->prefix && strncmp(symbol, row->prefix, row->length) == 0)
            return (struct role){row->kind, row->owner, named_frame_of(symbol)};
    uint16_t node = node_of(symbol);
    return node ? (struct role){ROLE_BACKWARD, OWNER_TORCH, node} : (struct role){0};
}

atomic_bool roles_found_static_nccl;

struct symbol_scan {
    struct text_buffer ranges;
    struct python_functions python;
    struct expected expected;
    bool has_torch_allocator;
};

static void scan_symbol(const struct function_symbol *symbol, void *context)
{
    struct symbol_scan *scan = context;
    expected_note(&scan->expected, symbol->name);
    if (!symbol->start)
        return;
    python_note_function(&scan->python, symbol->name, symbol->start);
    struct role_range range = {symbol->start, symbol->end, role_of_symbol(symbol->name)};
    scan->has_torch_allocator |= range.role.kind == ROLE_SEGMENT && range.role.owner == OWNER_TORCH;
    if (range.role.owner == OWNER_NCCL && strstr(symbol->name, "ncclGroupEnd"))
        roles_found_static_nccl = true;
    if (range.role.kind != ROLE_PROGRAM)
        text_append(&scan->ranges, (const char *)&range, sizeof range);
}

static bool is_set_to(const char *variable, const char *value)
{
    const char *text = getenv(variable);
    return text && strcasecmp(text, value) == 0;
}

static bool is_cache_off(const char *file)
{
    if (skip_prefix(file, "libc10_cuda"))
        return is_set_to(TORCH_NO_CACHING, "1");
    if (skip_prefix(file, "libtensorflow_"))
        return is_set_to("TF_GPU_ALLOCATOR", "cuda_malloc");
    static const char jax_variable[] = "XLA_PYTHON_CLIENT_ALLOCATOR";
    return skip_prefix(file, JAX_LIBRARY) &&
           (is_set_to(jax_variable, "platform") || is_set_to(jax_variable, "address"));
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
        if (row.name[0] == '/' ? !strstr(image->path, row.name) : !skip_prefix(file, row.name))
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
    return SMALLER_FIRST(a->start, b->start);
}

struct role_map role_map_of(const struct image *image)
{
    struct library_row library = library_of(image);
    struct symbol_scan scan = {.expected = expected_of(library.name)};
    if (library.symbols != NO_SYMBOLS)
        image_visit_functions(image, library.symbols == ALL_SYMBOLS || expects_host_calls,
                              scan_symbol, &scan);
    expected_report(&scan.expected, basename(image->path));
    if (scan.has_torch_allocator && library.kind == ROLE_PROGRAM)
        expected_report_static_torch();
    struct role_map map = {.usual = {library.kind, library.owner, 0},
                           .ranges = (struct role_range *)scan.ranges.data,
                           .count = scan.ranges.size / sizeof(struct role_range)};
    if (map.count > 0)
        qsort(map.ranges, map.count, sizeof *map.ranges, by_start);
    if (scan.python.version && python_attach(&scan.python, image_variable(image, "_PyRuntime")))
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
