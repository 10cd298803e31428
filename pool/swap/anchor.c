/* Finds a step that the pattern's own search misses, or finds late: one whose kernels vary with the
 * sizes, or one that is mostly an inner loop, as with gradient accumulation. Its *anchor* is a
 * block that sits idle for nearly the whole step, such as an optimizer's state. The step runs from
 * one *wake-up* of that block to the next. */
#include "pool/swap/state.h"

enum {
    MIN_PERIOD_OPS = 256, /* the search finds shorter steps soon enough */
    MIN_IDLE_SHARE = 16,  /* of the live bytes; less isn't worth profiling a step for */
    RETRY_STEPS = 32,
    MAX_GROWTH_SHARE = 16, /* other sizes take some blocks past SWAP_MIN_BYTES */
};

static uint64_t longest_step_ops(const struct swap *swap)
{
    return max_u64(swap->pattern.length, swap->anchor.period_ops);
}

/* Whether this use ends an idle time that is most of the time since the block last woke, and not a
 * gap between the uses that follow a wake-up. An evaluation may have stretched its last period. */
static bool wakes(const struct swap *swap, const struct large_block *block)
{
    uint64_t op = swap->pattern.op_count, idle_ops = op - block->used_op;
    uint64_t usual_ops = block->period_ops;
    if (longest_step_ops(swap) > 0)
        usual_ops = min_u64(usual_ops, longest_step_ops(swap));
    return idle_ops > 0 && 4 * idle_ops >= 3 * (op - block->woke_op) && 2 * idle_ops >= usual_ops;
}

static bool much_is_idle(const struct swap *swap, uint64_t ops)
{
    uint64_t bytes = 0;
    FOR_EACH_LINK (link, &swap->large_blocks) {
        const struct large_block *block = HOLDER_OF(link, struct large_block, in_swap);
        bytes += swap->pattern.op_count - block->used_op >= ops ? block->range.bytes : 0;
    }
    return bytes >= swap->live_bytes[ZONE_LARGE] / MIN_IDLE_SHARE;
}

/* A first step leaves more blocks than it found, such as the optimizer's state. */
static bool is_stationary(const struct swap *swap)
{
    uint64_t blocks = 0;
    FOR_EACH_LINK (link, &swap->large_blocks)
        blocks++;
    return blocks <= swap->old_blocks + swap->old_blocks / MAX_GROWTH_SHARE;
}

static bool is_much_longer(uint64_t ops, uint64_t other_ops)
{
    return 2 * ops > 3 * other_ops;
}

/* Profiling is slow, so each attempt needs a longer period, or a pause since the last. A block's
 * first period is enough evidence if it encloses a known loop; a later one may be an evaluation. */
static bool is_worth_profiling(const struct swap *swap, const struct large_block *block,
                               uint64_t period, bool recurs)
{
    const struct pattern *pattern = &swap->pattern;
    uint64_t known_ops = longest_step_ops(swap), chosen_op = swap->anchor.chosen_op;
    bool is_first = pattern->op_count - period - block->alloc_op < known_ops;
    bool encloses = known_ops > 0 && is_much_longer(period, known_ops) && (is_first || recurs);
    bool may_retry = pattern->op_count - chosen_op > min_u64(chosen_op, RETRY_STEPS * period) &&
                     (pattern_is_stale(pattern) || is_much_longer(period, pattern->length));
    return period >= MIN_PERIOD_OPS && period <= PATTERN_MAX_OPS &&
           (encloses || (recurs && may_retry)) && much_is_idle(swap, period / 2);
}

bool anchor_note_use(struct swap *swap, struct large_block *block)
{
    struct pattern *pattern = &swap->pattern;
    uint64_t period = pattern->op_count - block->woke_op;
    if (period == 0 || !wakes(swap, block)) {
        /* Starts afresh, or a block that was once busy could never wake again. */
        if (period > 2 * max_u64(block->period_ops, longest_step_ops(swap))) {
            block->woke_op = pattern->op_count;
            block->period_ops = 0;
        }
        return false;
    }
    bool recurs = periods_are_close(period, block->period_ops);
    block->woke_op = pattern->op_count;
    block->period_ops = period;
    if (block == swap->anchor.block && pattern->anchored) {
        pattern_note_anchor(pattern, is_stationary(swap));
        return false;
    }
    if (!is_worth_profiling(swap, block, period, recurs) ||
        !pattern_profile_to_anchor(pattern, period))
        return false;
    swap->anchor = (struct anchor){block, period, pattern->op_count};
    return true;
}
