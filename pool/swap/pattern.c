#include "pool/swap/pattern.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/units.h"

enum {
    MATCH_OPS = 8, /* that must match to resynchronise; also the shortest step */
    MIN_REPEATS = 2,
    /* The repeats must cover this share of the ops searched, so an inner loop soon loses. */
    COVER_SHARE = 4,
    /* Layers repeat too, but live bytes drift through them by more than this share of the peak. */
    DRIFT_SHARE = 32,
    TOLERANCE_SHARE = 8, /* of the peak; live bytes further from the profile's don't match */
    SCORE_PER_MISS = 4,  /* a matched op takes 1 off */
    MISSED_STEPS_BEFORE_SEARCH = 2,
    SEARCH_SPACING_SHARE = 16, /* keeps the search's cost linear in the ops */
};

bool pattern_init(struct pattern *pattern)
{
    pattern->history = calloc(PATTERN_HISTORY, sizeof *pattern->history);
    return pattern->history;
}

static void forget_step(struct pattern *pattern)
{
    free(pattern->ops);
    pattern->ops = NULL;
    period_index_clear(&pattern->index);
    pattern->length = 0;
    pattern->use_count = 0;
    pattern->phase = PHASE_SEARCHING;
}

void pattern_clear(struct pattern *pattern)
{
    forget_step(pattern);
    free(pattern->uses);
    free(pattern->history);
}

/* 0 is the latest. */
static const struct past_op *past(const struct pattern *pattern, uint64_t age)
{
    return &pattern->history[(pattern->op_count - 1 - age) % PATTERN_HISTORY];
}

static struct period_item item_ago(const void *pattern, size_t age)
{
    return (struct period_item){past(pattern, age)->signature, past(pattern, age)->live_bytes};
}

static uint64_t difference(uint64_t a, uint64_t b)
{
    return a > b ? a - b : b - a;
}

static bool is_stationary(const struct pattern *pattern, uint32_t period, uint32_t covered)
{
    uint64_t peak_bytes = 0, oldest = (uint64_t)(covered - 1) / period * period;
    for (uint32_t age = 0; age < period; age++)
        peak_bytes = max_u64(peak_bytes, past(pattern, age)->live_bytes);
    return difference(past(pattern, 0)->live_bytes, past(pattern, oldest)->live_bytes) <=
           peak_bytes / DRIFT_SHARE;
}

/* The length of the step that the latest `count` ops repeat, or 0. */
static uint32_t find_period(const struct pattern *pattern, uint32_t count)
{
    struct period exact = period_find(pattern, item_ago, count, MIN_REPEATS);
    uint32_t period = exact.length, covered = exact.covered;
    while (period > 0 && period < MATCH_OPS)
        period *= 2;
    bool found = period > 0 && covered >= MIN_REPEATS * period && covered >= count / COVER_SHARE;
    return found && is_stationary(pattern, period, covered) ? period : 0;
}

/* The latest op becomes the step's first. */
static bool begin_profiling(struct pattern *pattern, uint32_t period)
{
    struct step_op *ops = calloc(period, sizeof *ops);
    if (!ops)
        return false;
    forget_step(pattern);
    pattern->peak_bytes = 0;
    for (uint32_t i = 0; i < period; i++) {
        uint32_t age = (period - i) % period;
        const struct past_op *op = past(pattern, age);
        ops[i] =
            (struct step_op){.signature = op->signature,
                             .live_bytes = op->live_bytes,
                             .host_ns = min_u64(op->host_ns, past(pattern, age + period)->host_ns)};
        pattern->peak_bytes = max_u64(pattern->peak_bytes, op->live_bytes);
    }
    pattern->ops = ops;
    /* If this fails the index is empty, and only a new search resynchronises. */
    period_index_init(&pattern->index, pattern, item_ago, period, MATCH_OPS);
    pattern->timed = false;
    pattern->length = period;
    pattern->position = 0;
    pattern->streak = 0;
    pattern->phase = PHASE_PROFILING;
    return true;
}

static uint64_t search_threshold(const struct pattern *pattern)
{
    return (uint64_t)MISSED_STEPS_BEFORE_SEARCH * SCORE_PER_MISS * pattern->length;
}

static bool search(struct pattern *pattern)
{
    if (pattern->miss_score < search_threshold(pattern) || pattern->op_count < pattern->next_search)
        return false;
    uint32_t count = min_u64(pattern->op_count - pattern->search_start, PATTERN_HISTORY);
    pattern->next_search = pattern->op_count + count / SEARCH_SPACING_SHARE;
    uint32_t period = find_period(pattern, count);
    if (period == 0 || !begin_profiling(pattern, period))
        return false;
    pattern->miss_score = period; /* so a step that doesn't last keeps `search_start` */
    return true;
}

static int compare_uses(const void *a, const void *b)
{
    uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;
    return SMALLER_FIRST(left, right);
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

static void finish_profiling(struct pattern *pattern)
{
    if (pattern->use_count > 0)
        qsort(pattern->uses, pattern->use_count, sizeof *pattern->uses, compare_uses);
    compute_spans(pattern);
    cut_into_slices(pattern);
    pattern->phase = PHASE_PREDICTING;
}

/* False if the latest op isn't the step's next. */
static bool matches_next(struct pattern *pattern)
{
    pattern->position = (pattern->position + 1) % pattern->length;
    if (pattern->position == 0 && pattern->phase == PHASE_PROFILING)
        finish_profiling(pattern);
    const struct step_op *op = &pattern->ops[pattern->position];
    return op->signature == past(pattern, 0)->signature &&
           difference(op->live_bytes, past(pattern, 0)->live_bytes) <=
               pattern->peak_bytes / TOLERANCE_SHARE;
}

static void resynchronise(struct pattern *pattern)
{
    uint32_t position = period_index_find(&pattern->index, pattern, item_ago,
                                          pattern->peak_bytes / TOLERANCE_SHARE);
    if (position != NO_POSITION) {
        pattern->position = (position + 1) % pattern->length; /* the index's last is our 0 */
        pattern->phase = PHASE_PREDICTING;
    }
}

bool pattern_advance(struct pattern *pattern, struct past_op op)
{
    pattern->history[pattern->op_count++ % PATTERN_HISTORY] = op;
    if (pattern->phase != PHASE_SEARCHING && matches_next(pattern)) {
        uint64_t *host_ns = &pattern->ops[pattern->position].host_ns;
        if (pattern->phase == PHASE_PROFILING)
            *host_ns = min_u64(*host_ns, op.host_ns);
        pattern->streak++;
        pattern->miss_score -= pattern->miss_score > 0 && pattern->phase == PHASE_PREDICTING;
        if (pattern->miss_score == 0)
            pattern->search_start = pattern->op_count;
        return false;
    }
    if (pattern->phase == PHASE_PROFILING)
        forget_step(pattern);
    /* Losing the position costs a whole step, or a new step that is made of pieces of the old one
     * would never be learned. */
    pattern->miss_score += pattern->phase == PHASE_PREDICTING ? pattern->length : SCORE_PER_MISS;
    pattern->miss_score = min_u64(pattern->miss_score, search_threshold(pattern));
    pattern->phase = PHASE_SEARCHING;
    pattern->streak = 0;
    if (search(pattern))
        return true;
    resynchronise(pattern);
    return false;
}

void pattern_note_use(struct pattern *pattern, uint32_t logical_id)
{
    if (GROW_TO_HOLD(pattern->uses, pattern->use_capacity, pattern->use_count, pattern->length))
        pattern->uses[pattern->use_count++] = (uint64_t)logical_id << 32 | pattern->position;
}

/* The position of the block's first use from `from` on, or NEVER. */
static uint32_t first_use(const struct pattern *pattern, uint32_t logical_id, uint32_t from)
{
    uint64_t key = (uint64_t)logical_id << 32 | from;
    size_t at = PARTITION_POINT(i, pattern->use_count, pattern->uses[i] < key);
    bool found = at < pattern->use_count && pattern->uses[at] >> 32 == logical_id;
    return found ? (uint32_t)pattern->uses[at] : NEVER;
}

uint32_t pattern_next_use(const struct pattern *pattern, uint32_t logical_id)
{
    uint32_t position = first_use(pattern, logical_id, pattern->position);
    if (position != NEVER)
        return position - pattern->position;
    position = first_use(pattern, logical_id, 0);
    return position == NEVER ? NEVER : position + pattern->length - pattern->position;
}

bool pattern_has_one_user(const struct pattern *pattern, uint32_t logical_id)
{
    uint32_t first = first_use(pattern, logical_id, 0);
    for (uint32_t use = first; use != NEVER; use = first_use(pattern, logical_id, use + 1))
        if (pattern->ops[use].signature != pattern->ops[first].signature)
            return false;
    return first != NEVER;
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
