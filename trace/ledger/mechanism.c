#include "trace/ledger/mechanism.h"

#include <fnmatch.h>
#include <string.h>

#include "trace/ledger/phase.h"

#define BLOCKS (1 << LEVEL_LIVE)
#define TENSORS (1 << LEVEL_TENSOR)

const struct mechanism mechanisms[MECHANISMS] = {
    /* In training, the backward pass needs the casts whether they are cached or not. */
    [MECHANISM_AUTOCAST_CACHE] =
        {.key = "autocast_cache",
         .name = "autocast's weight cache",
         .how = "it keeps a half-precision copy of each weight until the autocast block ends",
         .way_out = "pass cache_enabled=False to torch.autocast, or cast the model once",
         .pattern = {NATIVE_FILE, AUTOCAST_FUNCTION, .levels = BLOCKS | TENSORS,
                     .only_inference = true},
         .fewest_blocks = 4,
         .is_transient = true},
    [MECHANISM_CUDNN_SEARCH] =
        {.key = "cudnn_search",
         .name = "cuDNN's algorithm search",
         .how = "it takes the largest workspace that any algorithm needs, for each new input shape",
         .way_out = "set torch.backends.cudnn.benchmark = False, or cap the workspace with "
                    "CUDNN_CONV_WSCAP_DBG (in MiB)",
         .pattern = {NATIVE_FILE, CUDNN_SEARCH_FUNCTION, .levels = BLOCKS | TENSORS},
         .is_transient = true},
    [MECHANISM_CUPY_PLAN_CACHE] =
        {.key = "cupy_plan_cache",
         .name = "CuPy's FFT plan cache",
         .how = "it keeps a cuFFT plan and its work area for each of the last 16 shapes",
         .way_out =
             "call cupy.fft.config.get_plan_cache().set_size(1), or pad the inputs to one shape",
         .pattern = {.module = "*/cupy/cuda/cufft.*", .levels = BLOCKS},
         .fewest_blocks = 16},
    /* `fewest_blocks` allows for a few plans, of up to five blocks each. */
    [MECHANISM_CUFFT_PLAN_CACHE] =
        {.key = "cufft_plan_cache",
         .name = "PyTorch's cuFFT plan cache",
         .how = "it keeps a plan for each input shape, up to 4,096, outside the caching allocator",
         .way_out = "set torch.backends.cuda.cufft_plan_cache.max_size = 4, or pad the inputs to a "
                    "few shapes",
         .pattern = {.module = "*/libtorch_cuda.*", .owners = 1 << OWNER_FFT, .levels = BLOCKS},
         .fewest_blocks = 48},
    /* Four workspaces are normal in training: cuBLAS's and cuBLASLt's, on two threads. */
    [MECHANISM_CUBLAS_WORKSPACES] =
        {.key = "cublas_workspaces",
         .name = "cuBLAS's workspaces",
         .how = "PyTorch keeps one for each thread and stream that has multiplied matrices",
         .way_out =
             "reuse a few streams and threads, or shrink each with CUBLAS_WORKSPACE_CONFIG=:4096:1",
         .pattern = {.owners = 1 << OWNER_BLAS, .levels = TENSORS},
         .fewest_blocks = 8},
    [MECHANISM_TORCH_LOAD] =
        {.key = "torch_load",
         .name = "torch.load onto the GPU",
         .how = "it restores each tensor to the device that it was saved from",
         .way_out = "pass map_location=\"cpu\" to torch.load; load_state_dict copies what it needs",
         .pattern = {"*/torch/serialization.py", "load", .levels = BLOCKS | TENSORS}},
    [MECHANISM_PINNED_ROUNDING] =
        {.key = "pinned_rounding",
         .name = "PyTorch's pinned-memory cache",
         .how =
             "it rounds each request up to a power of two, and keeps the block after the tensor is "
             "freed, so any of it may be idle cache, which the trace counts as in use",
         .way_out = "ask for sizes that are a power of two or just under, and call "
                    "torch._C._host_emptyCache() to return idle blocks",
         .pattern = {.owners = 1 << OWNER_TORCH,
                     .levels = BLOCKS,
                     .memory = MEMORY_PINNED,
                     .flags = FLAG_FRAMEWORK}},
    [MECHANISM_STREAM_CACHE] =
        {.key = "stream_cache",
         .name = "PyTorch's cache stranded by stream",
         .how = "a freed block is reused only on the stream that allocated it",
         .way_out = "make the streams once and reuse them, or allocate on one stream"},
    [MECHANISM_EMPTY_CACHE] =
        {.key = "empty_cache",
         .name = "empty_cache() in a loop",
         .how = "each call frees cached blocks that the next step allocates again",
         .way_out = "remove the call; PyTorch empties its cache by itself when memory "
                    "runs short"},
    [MECHANISM_RELEASE_THRESHOLD] =
        {.key = "release_threshold",
         .name = "a release threshold of zero",
         .how = "the driver empties cudaMallocAsync's pool at each "
                "synchronise, and the next allocation maps it again",
         .way_out = "raise cudaMemPoolAttrReleaseThreshold with "
                    "cudaMemPoolSetAttribute, and don't trim the pool in the loop"},
};

static bool has_python_frame(const struct catalog *catalog, uint32_t stack,
                             const struct site_pattern *pattern)
{
    const struct python_part *part = stack_python(catalog, stack);
    for (uint32_t i = 0; i < part->depth; i++) {
        const struct function_info *function = catalog_function(catalog, part->frames[i].function);
        if (strcmp(pattern->function, function->name) == 0 &&
            fnmatch(pattern->file, function->file, 0) == 0)
            return true;
    }
    return false;
}

static bool has_module(const struct catalog *catalog, uint32_t stack, const char *pattern)
{
    const struct native_part *part = catalog_native(catalog, catalog_stack(catalog, stack)->native);
    for (uint32_t i = 0; i < part->depth; i++)
        if ((i == 0 || part->frames[i].module != part->frames[i - 1].module) &&
            fnmatch(pattern, catalog_module(catalog, part->frames[i].module)->path, 0) == 0)
            return true;
    return false;
}

const struct mechanism *mechanism_of(const struct ledger *ledger, const struct catalog *catalog,
                                     const struct site *site)
{
    for (const struct mechanism *each = mechanisms; each < mechanisms + MECHANISMS; each++) {
        const struct site_pattern *pattern = &each->pattern;
        if (pattern->levels >> site->level & 1 &&
            pattern->memory == ledger->accounts[site->account]->memory &&
            (site->flags & pattern->flags) == pattern->flags &&
            (!pattern->owners || pattern->owners >> site->owner & 1) &&
            (!pattern->file || has_python_frame(catalog, site->stack, pattern)) &&
            (!pattern->module || has_module(catalog, site->stack, pattern->module)) &&
            !(pattern->only_inference && ledger_saw_backward(ledger)))
            return each;
    }
    return NULL;
}

void mechanisms_in_use(const struct ledger *ledger, const struct catalog *catalog,
                       const struct account *account, enum level peak,
                       struct mechanism_use uses[MECHANISMS])
{
    memset(uses, 0, MECHANISMS * sizeof *uses);
    FOR_EACH_SITE_OF (site, ledger, account) {
        if (!site_counts_in(site, account_main_level(account)))
            continue;
        struct amount live = peak == LEVELS ? site->live : site_at_peak(ledger, site, peak);
        const struct mechanism *mechanism = live.bytes ? mechanism_of(ledger, catalog, site) : NULL;
        if (!mechanism)
            continue;
        struct mechanism_use *use = &uses[mechanism - mechanisms];
        amount_add(&use->live, live);
        if (live.bytes > use->stack_bytes)
            *use = (struct mechanism_use){use->live, site->stack, live.bytes};
    }
    for (enum mechanism_id id = 0; id < MECHANISMS; id++)
        if (uses[id].live.count < mechanisms[id].fewest_blocks)
            uses[id] = (struct mechanism_use){0};
}
