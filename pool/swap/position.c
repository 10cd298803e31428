/* Other sizes bring other kernels, and a few more or fewer. So the position slips by a few ops to
 * where the latest ones match best. Layers match each other too, and are told apart by the blocks
 * that they use. */
#include "pool/swap/position.h"

#include <stdlib.h>

#include "base/units.h"

enum {
    TOLERANCE_SHARE = 8, /* of the peak; live bytes further from the profile's don't match */
    LOST_SHARE = 2,      /* this far off, it isn't the same step with other sizes */
    ALIGN_OPS = 12,      /* the latest, which decide among nearby positions */
    MAX_SLIP_OPS = 8,
    SLIP_MARGIN_PERCENT = 20, /* or one replaced kernel would cause a slip */
    MIN_ALIGNED_PERCENT = 40,
    MAX_RECENT_MISSES = 40, /* of the latest 64 ops */
    SURE_OPS = 256,         /* after this many matches, an unpredicted reference is noise */
};

struct period_item pattern_item_ago(const void *pattern, size_t age)
{
    const struct past_op *op = pattern_past(pattern, age);
    return (struct period_item){op->signature, op->live_bytes};
}

void position_set(struct pattern *pattern, uint32_t position)
{
    pattern->position = position;
    pattern->recent_misses = 0;
    pattern->phase = PHASE_PREDICTING;
}

static uint32_t position_plus(const struct pattern *pattern, uint32_t position, int ops)
{
    return (position + (uint64_t)pattern->length * ALIGN_OPS + ops) % pattern->length;
}

/* How well the latest ops match those up to `position`. Recent ones weigh more. */
static unsigned aligned_percent(const struct pattern *pattern, uint32_t position)
{
    unsigned weight = 0;
    for (int age = 0; age < ALIGN_OPS; age++)
        if (pattern_past(pattern, age)->signature ==
            pattern->ops[position_plus(pattern, position, -age)].signature)
            weight += ALIGN_OPS - age;
    return 100 * weight / (ALIGN_OPS * (ALIGN_OPS + 1) / 2);
}

static void slip(struct pattern *pattern)
{
    uint32_t expected = pattern->position;
    unsigned best = aligned_percent(pattern, expected) + SLIP_MARGIN_PERCENT;
    for (int ops = 1; abs(ops) <= MAX_SLIP_OPS; ops = ops > 0 ? -ops : 1 - ops) {
        uint32_t position = position_plus(pattern, expected, ops);
        unsigned percent = aligned_percent(pattern, position);
        if (percent > best) {
            best = percent;
            pattern->position = position;
        }
    }
}

bool position_follow(struct pattern *pattern)
{
    const struct past_op *op = pattern_past(pattern, 0);
    pattern->position = position_plus(pattern, pattern->position, 1);
    bool matches = pattern->ops[pattern->position].signature == op->signature;
    if (!matches)
        slip(pattern);
    pattern->recent_misses = pattern->recent_misses << 1 | !matches;
    uint64_t off_bytes = difference(pattern->ops[pattern->position].live_bytes, op->live_bytes);
    matches &= off_bytes <= pattern->peak_bytes / TOLERANCE_SHARE;
    pattern->streak = matches ? pattern->streak + 1 : 0;
    return off_bytes <= pattern->peak_bytes / LOST_SHARE &&
           __builtin_popcountll(pattern->recent_misses) <= MAX_RECENT_MISSES;
}

/* Where sizes vary, the index can't tell one micro-batch from another. The position then runs on
 * until a long-lived block corrects it. */
void position_find(struct pattern *pattern)
{
    if (position_is_loose(pattern)) {
        pattern->position = position_plus(pattern, pattern->position, 1);
        return;
    }
    uint32_t position = period_index_find(&pattern->index, pattern, pattern_item_ago,
                                          pattern->peak_bytes / TOLERANCE_SHARE);
    if (position != NO_POSITION) /* the index's last is our 0 */
        position_set(pattern, position_plus(pattern, position, 1));
}

void pattern_align_to_use(struct pattern *pattern, uint32_t logical_id)
{
    bool is_lost = pattern->phase == PHASE_SEARCHING && position_is_loose(pattern);
    bool is_unsure =
        pattern->phase == PHASE_PREDICTING && pattern->streak < min_u64(SURE_OPS, pattern->length);
    if (!is_lost && !is_unsure)
        return;
    uint32_t ahead = pattern_next_use(pattern, logical_id);
    if (ahead == NEVER)
        return;
    uint32_t behind = pattern_last_use(pattern, logical_id);
    uint32_t position =
        position_plus(pattern, pattern->position, ahead <= behind ? (int)ahead : -(int)behind);
    if (aligned_percent(pattern, position) >= MIN_ALIGNED_PERCENT)
        position_set(pattern, position);
}
