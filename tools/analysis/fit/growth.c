#include "tools/analysis/fit/growth.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"

/* Steps that are closer in size than this can't tell a proportion from a square. */
#define LEAST_RATIO 1.15

/* How far the tensors' ratio may be from the stated one, as when the lengths vary too. */
#define RATIO_TOLERANCE 1.25
#define SAME_LENGTH_TOLERANCE 1.002

/* Of the bytes, those that must be found in both runs, and that must follow one of the powers. */
#define LEAST_SHARE 0.8
#define POWER_TOLERANCE 0.35

enum { SMALLEST_TELLING_BYTES = 64 * KIB }; /* rounding to 512 B blurs the ratio of smaller ones */
enum { CHANGED_DIVISOR = 4 };      /* the rest may be copies of weights, or an evaluation's */
enum { SHAPE_VOTES_DIVISOR = 20 }; /* a dimension that fewer tensors have is a chance */

struct pair {
    struct recorded_slot *slot;
    struct recorded_extent small, large;
};

typedef ARRAY_OF(struct pair) pairs;

struct call_span {
    uint32_t visits;
    uint64_t most_bytes;
};

static struct addr_map spans_of(const struct recording *recording)
{
    struct addr_map spans = ADDR_MAP_OF(struct call_span);
    FOR_EACH (slot, &recording->slots) {
        struct call_span *span = must(addr_map_put(&spans, slot->call));
        *span = (struct call_span){max_u64(span->visits, slot->visit + 1),
                                   max_u64(span->most_bytes, slot->most.bytes)};
    }
    return spans;
}

/* Where the runs come to a call a different number of times, its slots don't line up, and all go by
 * its largest. A pair's `small` is empty if only the large run has the allocation. */
static pairs pair_slots(struct recording *large, const struct recording *small)
{
    pairs all = {0};
    struct addr_map large_spans = spans_of(large), small_spans = spans_of(small);
    FOR_EACH (slot, &large->slots) {
        const struct call_span *ours = addr_map_get(&large_spans, slot->call);
        const struct call_span *theirs = addr_map_get(&small_spans, slot->call);
        const struct recorded_slot *other = recording_slot(small, slot);
        struct pair pair = {slot, .large = slot->most};
        if (small == large)
            pair.small = slot->least;
        else if (theirs && theirs->visits == ours->visits)
            pair.small = other ? other->most : (struct recorded_extent){0};
        else if (theirs)
            pair = (struct pair){slot, {.bytes = theirs->most_bytes}, {.bytes = ours->most_bytes}};
        *ARRAY_PUSH(&all) = pair;
    }
    addr_map_clear(&large_spans);
    addr_map_clear(&small_spans);
    return all;
}

static double ratio_of(const struct pair *pair)
{
    return (double)pair->large.bytes / (double)max_u64(pair->small.bytes, 1);
}

static bool is_fixed(const struct recorded_slot *slot)
{
    return slot->maker != MAKER_LIBRARY && slot->maker != MAKER_CACHE &&
           slot->maker != MAKER_LOOP && slot->maker != MAKER_FORWARD &&
           slot->maker != MAKER_BACKWARD;
}

static int by_value(const void *a, const void *b)
{
    return LARGER_FIRST(*(const double *)a, *(const double *)b);
}

/* Of the forward pass's tensors that changed, most grow in proportion. A program without modules
 * goes by its own code's. 1 if too few changed, as when only a compiler's first step differs. */
static double median_ratio(const pairs *all)
{
    ARRAY_OF(double) ratios = {0};
    size_t asked = 0;
    for (int pass = 0; pass < 2 && !asked; pass++) {
        FOR_EACH (pair, all) {
            if (pair->slot->maker != (pass ? MAKER_LOOP : MAKER_FORWARD) || !pair->small.bytes ||
                pair->large.bytes < SMALLEST_TELLING_BYTES)
                continue;
            asked++;
            if (ratio_of(pair) > sqrt(LEAST_RATIO))
                *ARRAY_PUSH(&ratios) = ratio_of(pair);
        }
    }
    ARRAY_SORT(&ratios, by_value);
    double median = ratios.count * CHANGED_DIVISOR > asked ? ratios.items[ratios.count / 2] : 1;
    free(ratios.items);
    return median;
}

/* A block may be larger than its tensor, which must not pass for a square. */
static double power_of(const struct pair *pair, double ratio, bool has_exact_sizes)
{
    if (!pair->small.bytes)
        return 1;
    double power = log(ratio_of(pair)) / log(ratio);
    if (has_exact_sizes || power <= 1 || pair->large.bytes <= MIB)
        return power;
    double least_bytes = (double)max_u64(pair->large.bytes - MIB, MIB);
    return fmax(1, log(least_bytes / (double)pair->small.bytes) / log(ratio));
}

static const char *assign_powers(const pairs *all, double ratio, bool has_exact_sizes)
{
    double bytes = 0, paired = 0, regular = 0;
    FOR_EACH (pair, all) {
        struct recorded_slot *slot = pair->slot;
        if (is_fixed(slot))
            continue;
        double power = power_of(pair, ratio, has_exact_sizes);
        /* A library's workspace jumps with the algorithm that it picks, and a scalar that turned
         * into a tensor was paired with the wrong one. */
        bool may_be_square =
            slot->maker != MAKER_LIBRARY &&
            (pair->small.bytes >= SMALLEST_TELLING_BYTES || fabs(power - 2) <= POWER_TOLERANCE);
        slot->power = (uint8_t)fmin(fmax(round(power), 0), may_be_square ? 2 : 1);
        slot->power = slot->is_staging ? slot->most.bytes > MOST_SEMAPHORE_BYTES : slot->power;
        if (slot->maker == MAKER_LIBRARY)
            continue;
        bytes += (double)slot->most.bytes;
        paired += pair->small.bytes ? (double)slot->most.bytes : 0;
        regular += fabs(power - slot->power) <= POWER_TOLERANCE ? (double)slot->most.bytes : 0;
    }
    if (paired < LEAST_SHARE * bytes)
        return "the runs don't make the same tensors; record the same program twice, and change "
               "only the batch";
    if (regular < LEAST_SHARE * bytes)
        return "the tensors don't grow with one size or its square; record two runs that differ "
               "only in the batch, each with its longest input";
    return NULL;
}

/* The one dimension in which the shapes differ; or -1. The first still counts if longer ones differ
 * too, as when each batch is padded to its own longest input. */
static int changed_dimension(const struct pair *pair)
{
    const int64_t *small = pair->small.sizes, *large = pair->large.sizes;
    if (pair->small.dimensions != pair->large.dimensions)
        return -1;
    int changed = -1;
    for (uint32_t i = 0; i < pair->large.dimensions; i++) {
        if (small[i] == large[i] || (changed == 0 && small[0] < large[0] && large[0] < large[i]))
            continue;
        if (changed >= 0)
            return -1;
        changed = (int)i;
    }
    return changed;
}

/* A batch is also multiplied into other dimensions, as in [batch * length, width], so it is the
 * smallest of those that changed. */
static void size_from_shapes(struct growth_model *model, const pairs *all)
{
    struct addr_map votes = ADDR_MAP_OF(uint64_t);
    uint64_t voters = 0;
    bool is_found = false;
    for (int pass = 0; pass < 2; pass++) {
        FOR_EACH (pair, all) {
            int changed = pair->slot->power == 1 ? changed_dimension(pair) : -1;
            if (changed < 0)
                continue;
            uint64_t size = pair->large.sizes[changed], *count = must(addr_map_put(&votes, size));
            *count += pass == 0;
            voters += pass == 0;
            if (pass == 0 || *count * SHAPE_VOTES_DIVISOR < voters ||
                (is_found && size >= model->recorded))
                continue;
            bool is_sequence = changed == 1 && pair->large.dimensions == 3;
            *model = (struct growth_model){
                changed ? UNIT_LENGTH : UNIT_BATCH, size, is_sequence ? pair->large.sizes[0] : 0,
                (double)size / (double)pair->small.sizes[changed], .example = pair->large};
            is_found = true;
        }
    }
    addr_map_clear(&votes);
}

/* The smaller batch may have had the longer inputs, which the answer must fit too. */
static void stretch_to_longest(const pairs *all, double batch_ratio)
{
    FOR_EACH (pair, all) {
        struct recorded_slot *slot = pair->slot;
        if (slot->power && slot->maker != MAKER_LIBRARY &&
            pair->small.bytes >= SMALLEST_TELLING_BYTES)
            slot->stretch = (float)fmax(0, pow(batch_ratio, slot->power) / ratio_of(pair) - 1);
    }
}

static bool is_near(double ratio, double other)
{
    return ratio < other * RATIO_TOLERANCE && other < ratio * RATIO_TOLERANCE;
}

struct growth_model growth_find(struct recording *large, uint64_t large_batch,
                                const struct recording *small, uint64_t small_batch)
{
    pairs all = pair_slots(large, small);
    double ratio = median_ratio(&all);
    struct growth_model model = {UNIT_PERCENT, 100, .ratio = ratio};
    double stated =
        small != large && small_batch ? (double)large_batch / (double)small_batch : ratio;
    bool is_squared =
        !is_near(ratio, stated) && is_near(ratio, stated * stated); /* an image's side */
    if (ratio < LEAST_RATIO)
        model.flaw = small == large ? "every step has about the same size; record a second run "
                                      "with twice or half the batch, and give both"
                                    : "the runs' tensors have about the same sizes; record one "
                                      "with twice or half the batch on each device";
    else if (!is_near(ratio, stated) && !is_squared)
        model.flaw = "the runs' tensors don't differ as --batch says; give the batch on one device "
                     "for each run, in the runs' order";
    else
        model.flaw = assign_powers(&all, is_squared ? sqrt(ratio) : ratio, large->has_exact_sizes);

    if (!model.flaw && large_batch)
        model = (struct growth_model){UNIT_BATCH, large_batch, .ratio = stated};
    else if (!model.flaw)
        size_from_shapes(&model, &all);
    if (!model.flaw && small != large && model.unit == UNIT_BATCH &&
        model.ratio > ratio * SAME_LENGTH_TOLERANCE)
        stretch_to_longest(&all, model.ratio);
    free(all.items);
    return model;
}
