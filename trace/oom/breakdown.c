#include "trace/oom/breakdown.h"

#include "base/units.h"
#include "trace/format/format.h"

/* The sums over an account's sites from which the shares follow. */
struct sums {
    uint64_t held[VIAS];
    uint64_t live[VIAS];
    uint64_t segments[OWNERS], graph_segments; /* by framework */
    uint64_t tensors[OWNERS], graph_tensors;
};

static enum share driver_share(enum via via)
{
    static const uint8_t shares[VIAS] = {
        [VIA_CONTEXT] = SHARE_CONTEXT, [VIA_LOCAL] = SHARE_LOCAL,  [VIA_STREAM] = SHARE_STREAMS,
        [VIA_EVENT] = SHARE_EVENTS,    [VIA_GRAPH] = SHARE_GRAPHS, [VIA_POOL] = SHARE_DRIVER_REUSE,
        [VIA_MODULE] = SHARE_CODE,
    };
    return shares[via] ? shares[via] : SHARE_DRIVER_OTHER;
}

static void add_site(struct breakdown *breakdown, struct sums *sums, const struct site *site,
                     uint64_t bytes, bool tensors_known)
{
    uint64_t graph_bytes = site->flags & FLAG_CAPTURE ? bytes : 0;
    enum owner framework = owner_framework(site->owner);
    if (site->level == LEVEL_HELD) {
        sums->held[site->via] += bytes;
    } else if (site->level == LEVEL_DRIVER && site->via == VIA_REMAINDER) {
        breakdown->remainder_bytes += bytes;
    } else if (site->level == LEVEL_DRIVER) {
        breakdown->bytes[driver_share(site->via)] += bytes;
    } else if (site->level == LEVEL_TENSOR) {
        bool is_workspace = site->owner != framework && site->owner != OWNER_PROGRAM;
        breakdown->bytes[is_workspace ? SHARE_OWNER + site->owner : SHARE_TENSORS] += bytes;
        sums->tensors[framework] += bytes;
        sums->graph_tensors += graph_bytes;
    } else if (tensors_known && !site_counts_in(site, LEVEL_USED)) {
        sums->live[site->via] += bytes;
        sums->segments[framework] += bytes;
        sums->graph_segments += graph_bytes;
    } else {
        sums->live[site->via] += bytes;
        breakdown->bytes[SHARE_OWNER + site->owner] += bytes;
        if (site->flags & FLAG_FRAMEWORK && site->via != VIA_POOL)
            breakdown->opaque_bytes += bytes;
    }
}

static void add_unused(struct breakdown *breakdown, const struct sums *sums)
{
    breakdown->framework = OWNER_TORCH;
    for (enum owner owner = 0; owner < OWNERS; owner++) {
        uint64_t unused = minus_or_zero(sums->segments[owner], sums->tensors[owner]);
        uint64_t in_graphs =
            owner == OWNER_TORCH
                ? min_u64(unused, minus_or_zero(sums->graph_segments, sums->graph_tensors))
                : 0;
        breakdown->cache_bytes[owner] = unused - in_graphs;
        breakdown->bytes[SHARE_FRAMEWORK_CACHE] += unused - in_graphs;
        breakdown->bytes[SHARE_GRAPH_POOLS] += in_graphs;
        if (sums->segments[owner] > sums->segments[breakdown->framework])
            breakdown->framework = owner;
    }

    for (enum via via = 0; via < VIAS; via++) {
        enum share share = via == VIA_GRAPH  ? SHARE_GRAPH_POOLS
                           : via == VIA_POOL ? SHARE_DRIVER_POOLS
                                             : SHARE_POOL;
        breakdown->bytes[share] += minus_or_zero(sums->held[via], sums->live[via]);
    }
}

static void add_total(struct breakdown *breakdown, const struct account *account)
{
    breakdown->total_bytes = breakdown->remainder_bytes;
    for (enum share share = 0; share < SHARES; share++)
        breakdown->total_bytes += breakdown->bytes[share];
    breakdown->has_driver_figure =
        breakdown->remainder_bytes || (account->usages && account->usage.size);
}

uint64_t breakdown_driver_bytes(const struct breakdown *breakdown)
{
    uint64_t bytes = breakdown->remainder_bytes;
    for (enum share share = SHARE_CONTEXT; share < SHARES; share++)
        bytes += breakdown->bytes[share];
    return bytes;
}

/* `peak` is a level, or LEVELS for now. */
static struct breakdown add_up(const struct ledger *ledger, const struct account *account,
                               enum level peak)
{
    bool now = peak == LEVELS;
    struct breakdown breakdown = {0};
    struct sums sums = {0};
    bool tensors_known = account_main_level(account) == LEVEL_USED;
    FOR_EACH_SITE_OF (site, ledger, account)
        add_site(&breakdown, &sums, site,
                 now ? site->live.bytes : site_at_peak(ledger, site, peak).bytes, tensors_known);
    add_unused(&breakdown, &sums);
    add_total(&breakdown, account);
    return breakdown;
}

struct breakdown breakdown_now(const struct ledger *ledger, const struct account *account)
{
    return add_up(ledger, account, LEVELS);
}

struct breakdown breakdown_at_peak(const struct ledger *ledger, const struct account *account,
                                   enum level level)
{
    return add_up(ledger, account, level);
}

static const struct {
    const char *key, *title; /* an owner's key is its word in the trace */
} share_names[SHARES] = {
    [SHARE_TENSORS] = {"tensors", "tensors"},
    [SHARE_FRAMEWORK_CACHE] = {"framework_cache", "the frameworks' caches"},
    [SHARE_GRAPH_POOLS] = {"graph_pools", "graph pools"},
    [SHARE_OWNER + OWNER_PROGRAM] = {.title = "the program's blocks"},
    [SHARE_OWNER + OWNER_TORCH] = {.title = "PyTorch's blocks"},
    [SHARE_OWNER + OWNER_CUPY] = {.title = "CuPy's blocks"},
    [SHARE_OWNER + OWNER_JAX] = {.title = "JAX's blocks"},
    [SHARE_OWNER + OWNER_DNN] = {.title = "cuDNN"},
    [SHARE_OWNER + OWNER_BLAS] = {.title = "cuBLAS"},
    [SHARE_OWNER + OWNER_NCCL] = {.title = "NCCL"},
    [SHARE_OWNER + OWNER_FFT] = {.title = "cuFFT"},
    [SHARE_OWNER + OWNER_ONEDNN] = {.title = "oneDNN"},
    [SHARE_OWNER + OWNER_TENSORFLOW] = {.title = "TensorFlow's blocks"},
    [SHARE_OWNER + OWNER_RMM] = {.title = "RMM's blocks"},
    [SHARE_OWNER + OWNER_ONNXRUNTIME] = {.title = "ONNX Runtime's blocks"},
    [SHARE_OWNER + OWNER_GGML] = {.title = "ggml's blocks"},
    [SHARE_DRIVER_POOLS] = {"driver_pools", "unused in the driver's pools"},
    [SHARE_POOL] = {"mempool_cache", "mempool's cache and rounding"},
    [SHARE_CONTEXT] = {"context", "context"},
    [SHARE_CODE] = {"modules", "modules"},
    [SHARE_LOCAL] = {"local_memory", "local memory"},
    [SHARE_STREAMS] = {"streams", "streams"},
    [SHARE_EVENTS] = {"events", "events"},
    [SHARE_GRAPHS] = {"graphs", "graphs"},
    [SHARE_DRIVER_OTHER] = {"driver_other", "driver memory"},
    [SHARE_DRIVER_REUSE] = {"driver_reuse", "destroyed streams and graphs"},
};

const char *share_key(enum share share)
{
    return share_names[share].key ? share_names[share].key : owner_words[share - SHARE_OWNER];
}

const char *share_title(enum share share)
{
    return share_names[share].title ? share_names[share].title : share_key(share);
}

const struct framework_titles *framework_titles(enum owner owner)
{
#define TITLES(name)                        \
    {                                       \
        name "'s cache", name "'s segments" \
    }
    static const struct framework_titles titles[OWNERS] = {
        [OWNER_TORCH] = TITLES("PyTorch"),
        [OWNER_CUPY] = TITLES("CuPy"),
        [OWNER_JAX] = TITLES("JAX"),
        [OWNER_TENSORFLOW] = TITLES("TensorFlow"),
    };
    return &titles[owner_framework(owner)];
}

const char *breakdown_title(const struct breakdown *breakdown, enum share share)
{
    bool is_of_one = share == SHARE_FRAMEWORK_CACHE &&
                     breakdown->cache_bytes[breakdown->framework] == breakdown->bytes[share];
    return is_of_one ? framework_titles(breakdown->framework)->cache : share_title(share);
}

const char *driver_memory_title(enum via via)
{
    return via == VIA_REMAINDER ? "remainder" : share_title(driver_share(via));
}
