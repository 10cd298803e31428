#include "tools/analysis/fit/fit.h"

#include <math.h>
#include <stdlib.h>

#include "tools/analysis/fit/torch_cache.h"

/* Left free, since a larger batch may load other kernels or take other workspaces. */
enum { MARGIN_DIVISOR = 200 };

/* Fragmentation comes and goes from one batch to the next, so they are tried from the top down, in
 * steps of one or of this part of the batch. */
enum { STEP_DIVISOR = 200 };

/* A reduction's staging buffer grows until its grid fills the GPU, at 1 MiB for each of an
 * H100's multiprocessors. Then each thread takes up to 16 times as many values (Reduce.cuh). */
enum { FULL_STAGING_BYTES = 132 * MIB, STAGING_DIVISOR = 16 };

#define LARGER_STAGING_FACTOR 1.125 /* as on a GPU with 148 */

/* Two runs differ by less than this in which kernels they load and where their segments end. */
enum { NOISE_BYTES = 64 * MIB };

/* With more than this part of PyTorch's memory unexplained, it matters how that grows. */
enum { UNMODELLED_DIVISOR = 10 };

#define MOST_BATCH (UINT64_C(1) << 32)
#define MOST_TENSOR_BYTES 0x1p50 /* so that sums don't overflow */

struct fit_search {
    const struct recording *recording;
    uint64_t recorded_batch;
    double staging_factor; /* their sizes are only roughly known, so two are tried */
    uint32_t *blocks;      /* by tensor */
    bool stretches;        /* false for the run as it was recorded */
    double outside_rate;   /* bytes for each unit of the batch beyond the recorded one */
};

static const struct recorded_slot *slot_of(const struct fit_search *search, uint32_t tensor)
{
    return &search->recording->slots.items[search->recording->tensors.items[tensor].slot];
}

static uint64_t bytes_at(const struct fit_search *search, uint32_t tensor, uint64_t batch)
{
    const struct tensor *recorded = &search->recording->tensors.items[tensor];
    double bytes = (double)recorded->bytes;
    if (search->stretches)
        bytes *= 1 + (double)slot_of(search, tensor)->stretch;
    for (unsigned power = slot_of(search, tensor)->power; power; power--)
        bytes = bytes * (double)batch / (double)search->recorded_batch;
    if (recorded->is_staging && recorded->bytes <= FULL_STAGING_BYTES)
        bytes =
            search->staging_factor * fmin(bytes, fmax(FULL_STAGING_BYTES, bytes / STAGING_DIVISOR));
    return (uint64_t)ceil(fmin(bytes, MOST_TENSOR_BYTES));
}

static uint64_t grown(const struct fit_search *search, uint64_t bytes, double rate, uint64_t batch)
{
    double more = rate * (double)minus_or_zero(batch, search->recorded_batch);
    return bytes + (uint64_t)fmin(more, MOST_TENSOR_BYTES);
}

static uint64_t outside_at(const struct fit_search *search, uint64_t batch)
{
    return grown(search, search->recording->outside_bytes, search->outside_rate, batch);
}

/* With no slack yet. */
static struct need tensors_at(const struct fit_search *search, uint64_t batch)
{
    struct need now = {batch, .outside_bytes = outside_at(search, batch)}, peak = now;
    FOR_EACH (operation, &search->recording->operations) {
        const struct recorded_slot *slot = slot_of(search, operation->tensor);
        uint64_t bytes = slot->is_optional ? 0 : bytes_at(search, operation->tensor, batch);
        now.tensor_bytes[slot->power] += operation->is_free ? -bytes : bytes;
        if (need_total(&now) > need_total(&peak))
            peak = now;
        if ((double)need_total(&peak) > MOST_TENSOR_BYTES)
            break;
    }
    return peak;
}

/* The most that the allocator reserves; UINT64_MAX if a tensor doesn't fit. */
static uint64_t replay(const struct fit_search *search, uint64_t batch, uint64_t limit_bytes,
                       bool addresses_fall)
{
    struct torch_cache *cache = torch_cache_new(limit_bytes, addresses_fall);
    bool fits = true;
    FOR_EACH (operation, &search->recording->operations) {
        uint32_t tensor = operation->tensor, *block = &search->blocks[tensor];
        if (!operation->is_free)
            *block = torch_cache_alloc(cache, bytes_at(search, tensor, batch));
        else if (*block)
            torch_cache_free(cache, *block);
        fits = *block || slot_of(search, tensor)->is_optional;
        if (!fits)
            break;
    }
    uint64_t bytes = fits ? torch_cache_peak_bytes(cache) : UINT64_MAX;
    torch_cache_destroy(cache);
    return bytes;
}

/* The same for the worse order of addresses. An allocator that maps pages has no segments to model.
 */
static uint64_t modelled_bytes(const struct fit_search *search, uint64_t batch,
                               uint64_t limit_bytes)
{
    if (!search->recording->has_segments) {
        struct need need = tensors_at(search, batch);
        uint64_t bytes = need_total(&need) - need.outside_bytes;
        return bytes <= limit_bytes ? bytes : UINT64_MAX;
    }
    uint64_t bytes = replay(search, batch, limit_bytes, true);
    return bytes == UINT64_MAX ? bytes : max_u64(bytes, replay(search, batch, limit_bytes, false));
}

static struct need with_slack(struct need need, uint64_t reserved_bytes)
{
    need.slack_bytes = minus_or_zero(reserved_bytes + need.outside_bytes, need_total(&need));
    return need;
}

/* The largest whose tensors would fit if they were packed; 0 if there is none. */
static uint64_t upper_bound(const struct fit_search *search, uint64_t size_bytes)
{
    uint64_t low = 0, high = MOST_BATCH;
    while (low < high) { /* each try is a pass over the run, and the answer is seldom far off */
        uint64_t middle = min_u64((low + high + 1) / 2, 8 * max_u64(low, search->recorded_batch));
        struct need need = tensors_at(search, middle);
        if (need_total(&need) <= size_bytes)
            low = middle;
        else
            high = middle - 1;
    }
    return low;
}

static struct fit_search search_of(const struct recording *recording, uint64_t batch)
{
    return (struct fit_search){recording, batch, 1,
                               .blocks = must_calloc(recording->tensors.count, sizeof(uint32_t))};
}

/* What PyTorch reserved beyond the model, as for other streams and CUDA graphs' private pools. */
static uint64_t unmodelled_in(const struct recording *recording)
{
    struct fit_search search = search_of(recording, 1);
    uint64_t bytes = modelled_bytes(&search, 1, UINT64_MAX - 1);
    free(search.blocks);
    return minus_or_zero(recording->reserved_bytes, bytes);
}

/* What isn't replayed is taken to go on growing as it did from the small run to the large. */
static double rate_of(struct growth_model model, uint64_t small_bytes, uint64_t large_bytes)
{
    uint64_t more = minus_or_zero(large_bytes, small_bytes);
    double units = (double)model.recorded * (1 - 1 / model.ratio);
    return more > NOISE_BYTES && units > 0 ? (double)more / units : 0;
}

struct fit fit_find(const struct recording *recording, const struct recording *small,
                    struct growth_model model, uint64_t size_bytes)
{
    struct fit_search search = search_of(recording, model.recorded);
    uint64_t unmodelled_bytes = unmodelled_in(recording);
    struct fit fit = {
        size_bytes, model,
        .recorded = with_slack(tensors_at(&search, model.recorded), recording->reserved_bytes)};
    if (small == recording &&
        unmodelled_bytes > max_u64(NOISE_BYTES, recording->reserved_bytes / UNMODELLED_DIVISOR))
        fit.model.flaw = "PyTorch reserved more than its tensors explain, as for CUDA graphs or "
                         "other streams; record a second run with twice or half the batch, and "
                         "give both";
    double unmodelled_rate =
        small == recording ? 0 : rate_of(model, unmodelled_in(small), unmodelled_bytes);
    search.outside_rate = rate_of(model, small->outside_bytes, recording->outside_bytes);
    search.stretches = true;

    struct fit_search varied = search;
    varied.staging_factor = LARGER_STAGING_FACTOR;
    uint64_t batch = upper_bound(&search, size_bytes), bytes = UINT64_MAX;
    for (; batch; batch -= max_u64(1, batch / STEP_DIVISOR)) {
        uint64_t room_bytes =
            minus_or_zero(size_bytes, outside_at(&search, batch) +
                                          grown(&search, unmodelled_bytes, unmodelled_rate, batch));
        /* Unmodelled memory that showed no growth may still have some, so the margin has it. */
        uint64_t safe_bytes =
            minus_or_zero(room_bytes, size_bytes / MARGIN_DIVISOR +
                                          (unmodelled_rate > 0 ? NOISE_BYTES : unmodelled_bytes));
        /* The limit decides when the cache is emptied, so more room isn't always better. */
        bytes = modelled_bytes(&search, batch, safe_bytes);
        if (bytes != UINT64_MAX && modelled_bytes(&search, batch, room_bytes) != UINT64_MAX &&
            modelled_bytes(&varied, batch, room_bytes) != UINT64_MAX)
            break;
    }
    fit.fits = batch != 0;
    if (!fit.fits)
        bytes = modelled_bytes(&search, ++batch, UINT64_MAX - 1);
    fit.largest = with_slack(tensors_at(&search, batch),
                             bytes + grown(&search, unmodelled_bytes, unmodelled_rate, batch));
    free(search.blocks);
    return fit;
}
