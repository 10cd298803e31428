#include "pool/swap/pattern.h"

#include <stdlib.h>
#include <string.h>

#include "base/units.h"
#include "pool/swap/position.h"

enum {
    MIN_REPEATS = 2,
    /* The repeats must cover this share of the ops searched, so an inner loop soon loses. */
    COVER_SHARE = 4,
    /* Layers repeat too, but live bytes drift through them by more than this share of the peak. */
    DRIFT_SHARE = 32,
    SCORE_PER_MISS = 4, /* a matched op takes 1 off */
    MISSED_STEPS_BEFORE_SEARCH = 2,
    SEARCH_SPACING_SHARE = 16, /* keeps the search's cost linear in the ops */
};

bool pattern_init(struct pattern *pattern)
{
    pattern->signatures = ADDR_MAP_OF(struct signature_counts);
    pattern->history = calloc(PATTERN_HISTORY, sizeof *pattern->history);
    return pattern->history;
}

static void forget_step(struct pattern *pattern)
{
    free(pattern->ops);
    pattern->ops = NULL;
    period_index_clear(&pattern->index);
    addr_map_clear(&pattern->signatures);
    pattern->length = 0;
    pattern->anchored = false;
    pattern->use_count = 0;
    pattern->phase = PHASE_SEARCHING;
}

void pattern_clear(struct pattern *pattern)
{
    forget_step(pattern);
    free(pattern->uses);
    free(pattern->history);
}

static bool is_stationary(const struct pattern *pattern, uint32_t period, uint32_t covered)
{
    uint64_t peak_bytes = 0, oldest = (uint64_t)(covered - 1) / period * period;
    for (uint32_t age = 0; age < period; age++)
        peak_bytes = max_u64(peak_bytes, pattern_past(pattern, age)->live_bytes);
    return difference(pattern_past(pattern, 0)->live_bytes,
                      pattern_past(pattern, oldest)->live_bytes) <= peak_bytes / DRIFT_SHARE;
}

/* The length of the step that the latest `count` ops repeat, or 0. */
static uint32_t find_period(const struct pattern *pattern, uint32_t count)
{
    struct period exact = period_find(pattern, pattern_item_ago, count, MIN_REPEATS);
    uint32_t period = exact.length, covered = exact.covered;
    while (period > 0 && period < MATCH_OPS)
        period *= 2;
    bool found = period > 0 && covered >= MIN_REPEATS * period && covered >= count / COVER_SHARE;
    return found && is_stationary(pattern, period, covered) ? period : 0;
}

/* The latest op becomes the step's first. */
static bool begin_profiling(struct pattern *pattern, uint32_t period)
{
    struct step_op *ops = calloc(2 * (size_t)period, sizeof *ops); /* room for a longer one */
    if (!ops)
        return false;
    forget_step(pattern);
    pattern->ops = ops;
    pattern->profiles++;
    pattern->timed = false;
    pattern->length = period;
    pattern->position = 0;
    pattern->streak = pattern->tracked = 0;
    pattern->miss_score = period; /* so a step that doesn't last keeps `search_start` */
    pattern->phase = PHASE_PROFILING;
    return true;
}

bool pattern_profile_to_anchor(struct pattern *pattern, uint32_t period)
{
    if (!begin_profiling(pattern, period))
        return false;
    pattern->anchored = true;
    return true;
}

static uint64_t search_threshold(const struct pattern *pattern)
{
    return (uint64_t)MISSED_STEPS_BEFORE_SEARCH * SCORE_PER_MISS * pattern->length;
}

bool pattern_is_stale(const struct pattern *pattern)
{
    return pattern->miss_score >= search_threshold(pattern);
}

static bool search(struct pattern *pattern)
{
    if (!pattern_is_stale(pattern) || pattern->op_count < pattern->next_search)
        return false;
    uint32_t count = min_u64(pattern->op_count - pattern->search_start, PATTERN_HISTORY);
    pattern->next_search = pattern->op_count + count / SEARCH_SPACING_SHARE;
    uint32_t period = find_period(pattern, count);
    return period > 0 && begin_profiling(pattern, period);
}

/* Sets each op's `span_ns`: it starts once the host has submitted it and the device is free. */
static void compute_spans(struct pattern *pattern)
{
    uint64_t host_ns = 0, device_ns = 0;
    for (struct step_op *op = pattern->ops; op < pattern->ops + pattern->length; op++) {
        host_ns += op->host_ns;
        op->span_ns = max_u64(minus_or_zero(host_ns, device_ns) + op->device_ns, 1);
        device_ns += op->span_ns;
    }
    pattern->step_ns = max_u64(device_ns, 1);
}

static void cut_into_slices(struct pattern *pattern)
{
    uint64_t at_ns = 0, *peaks = pattern->slice_peak_bytes;
    memset(peaks, 0, sizeof pattern->slice_peak_bytes);
    for (struct step_op *op = pattern->ops; op < pattern->ops + pattern->length; op++) {
        op->slice = at_ns * PATTERN_SLICES / pattern->step_ns;
        at_ns += op->span_ns;
        for (unsigned i = op->slice; i <= (at_ns - 1) * PATTERN_SLICES / pattern->step_ns; i++)
            peaks[i] = max_u64(peaks[i], op->live_bytes);
    }
}

/* The host also waits and is interrupted, so the same op of earlier steps may have taken less. */
static uint64_t least_host_ns(const struct pattern *pattern, uint64_t age)
{
    const struct past_op *op = pattern_past(pattern, age);
    uint64_t ns = op->host_ns, known_ops = min_u64(pattern->op_count, PATTERN_HISTORY);
    for (unsigned step = 0; step < MIN_REPEATS && (age += pattern->length) < known_ops; step++)
        if (pattern_past(pattern, age)->signature == op->signature)
            ns = min_u64(ns, pattern_past(pattern, age)->host_ns);
    return ns;
}

static bool differs_from_step_before(const struct pattern *pattern)
{
    uint64_t known_ops = min_u64(pattern->op_count, PATTERN_HISTORY), differing_ops = 0;
    for (uint64_t age = 1; age <= pattern->length && age + pattern->length < known_ops; age++)
        differing_ops += difference(pattern_past(pattern, age)->live_bytes,
                                    pattern_past(pattern, age + pattern->length)->live_bytes) >
                         pattern->peak_bytes / DRIFT_SHARE;
    return differing_ops > pattern->length / COVER_SHARE;
}

/* The latest op is the first of the next step. */
static void finish_profiling(struct pattern *pattern)
{
    pattern->length = pattern->position;
    pattern->peak_bytes = 0;
    for (uint32_t i = 0; i < pattern->length; i++) {
        struct step_op *op = &pattern->ops[i];
        op->signature = pattern_past(pattern, pattern->length - i)->signature;
        op->live_bytes = pattern_past(pattern, pattern->length - i)->live_bytes;
        op->host_ns = least_host_ns(pattern, pattern->length - i);
        pattern->peak_bytes = max_u64(pattern->peak_bytes, op->live_bytes);
        struct signature_counts *counts = addr_map_put(&pattern->signatures, op->signature);
        if (counts)
            counts->ops++;
    }
    /* If this fails the index is empty, and only a new search resynchronises. */
    period_index_init(&pattern->index, pattern, pattern_item_ago, pattern->length, MATCH_OPS);
    pattern->varies = differs_from_step_before(pattern);
    compute_spans(pattern);
    cut_into_slices(pattern);
    position_set(pattern, 0);
}

bool pattern_has_signature(const struct pattern *pattern, uint64_t signature)
{
    return addr_map_get(&pattern->signatures, signature);
}

void pattern_note_anchor(struct pattern *pattern, bool may_repeat)
{
    if (!pattern->anchored)
        return;
    pattern->anchor_op = pattern->op_count;
    if (pattern->phase != PHASE_PROFILING)
        position_set(pattern, 0);
    else if (may_repeat && periods_are_close(pattern->position, pattern->length))
        finish_profiling(pattern);
    else
        forget_step(pattern);
}

void pattern_drop_anchor(struct pattern *pattern)
{
    if (pattern->anchored && pattern->phase == PHASE_PROFILING)
        forget_step(pattern);
}

/* False if the latest op shows that the step isn't what was expected. */
static bool continue_profiling(struct pattern *pattern)
{
    pattern->streak++;
    if (pattern->anchored)
        return ++pattern->position < pattern->length ||
               periods_are_close(pattern->position, pattern->length);
    if (pattern_past(pattern, 0)->signature != pattern_past(pattern, pattern->length)->signature)
        return false;
    if (++pattern->position == pattern->length)
        finish_profiling(pattern);
    return true;
}

static void add_miss(struct pattern *pattern, uint64_t score)
{
    pattern->miss_score = min_u64(pattern->miss_score + score, search_threshold(pattern));
}

/* Leaving a step costs a whole one, or a new step that is made of pieces of the old one would never
 * be learned. Only where sizes vary is that tolerated for as long as the position is known. */
static bool continue_predicting(struct pattern *pattern)
{
    bool was_matching = pattern->streak >= MATCH_OPS, followed = position_follow(pattern);
    bool is_loose = position_is_loose(pattern);
    if (!followed || (was_matching && pattern->streak == 0 && !is_loose))
        add_miss(pattern, pattern->length);
    else if (pattern->streak > 0 || is_loose)
        pattern->miss_score -= pattern->miss_score > 0;
    return followed;
}

bool pattern_advance(struct pattern *pattern, struct past_op op)
{
    pattern->history[pattern->op_count++ % PATTERN_HISTORY] = op;
    if (pattern->phase == PHASE_PROFILING) {
        pattern->tracked++;
        if (continue_profiling(pattern))
            return false;
        forget_step(pattern);
    }
    if (pattern->phase == PHASE_PREDICTING && continue_predicting(pattern)) {
        pattern->tracked++;
        if (pattern->miss_score == 0)
            pattern->search_start = pattern->op_count;
        return search(pattern);
    }
    add_miss(pattern, SCORE_PER_MISS);
    pattern->phase = PHASE_SEARCHING;
    pattern->streak = pattern->tracked = 0;
    if (search(pattern))
        return true;
    position_find(pattern);
    return false;
}

unsigned pattern_slices_ahead(const struct pattern *pattern, uint32_t ops_ahead)
{
    if (ops_ahead >= pattern->length)
        return PATTERN_SLICES;
    uint32_t position = pattern->position + ops_ahead;
    unsigned lap = position >= pattern->length ? PATTERN_SLICES : 0;
    return lap + pattern->ops[position % pattern->length].slice -
           pattern->ops[pattern->position].slice;
}
