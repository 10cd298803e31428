#include "tools/replay/swap_steps.h"

#include <stdlib.h>

enum {
    MIN_DEPARTURES = 3, /* fewer are one-offs, and not part of a longer step */
    MAX_OUTSIDE_PERCENT = 15,
};

struct kind {
    struct swap_step *steps;
    size_t count;
};

static bool is_much_longer(uint64_t ops, uint64_t other_ops)
{
    return 2 * ops > 3 * other_ops;
}

static struct kind main_kind(const swap_steps *steps)
{
    struct kind best = {0}, kind = {steps->items, 0};
    FOR_EACH (step, steps) {
        if (step->profile != kind.steps->profile)
            kind = (struct kind){step, 0};
        kind.count++;
        if (!best.steps || is_much_longer(step->ops, best.steps->ops) ||
            kind.count * step->ops >= best.count * best.steps->ops)
            best = kind;
    }
    return best;
}

static bool is_often_left(struct kind kind)
{
    uint64_t departures = 0, inside_ns = 0, outside_ns = 0, end_ns = kind.steps->start_ns;
    for (const struct swap_step *step = kind.steps; step < kind.steps + kind.count; step++) {
        departures += step->start_ns > end_ns;
        outside_ns += step->start_ns - end_ns;
        inside_ns += step->ns;
        end_ns = step->start_ns + step->ns;
    }
    return departures >= MIN_DEPARTURES && outside_ns > inside_ns / 100 * MAX_OUTSIDE_PERCENT;
}

static int by_time(const void *a, const void *b)
{
    return SMALLER_FIRST(((const struct swap_step *)a)->ns, ((const struct swap_step *)b)->ns);
}

static int by_recorded_time(const void *a, const void *b)
{
    return SMALLER_FIRST(((const struct swap_step *)a)->recorded_ns,
                         ((const struct swap_step *)b)->recorded_ns);
}

static struct swap_step take_median(struct kind kind)
{
    struct swap_step *middle = &kind.steps[(kind.count - 1) / 2];
    qsort(kind.steps, kind.count, sizeof *kind.steps, by_recorded_time);
    uint64_t recorded_ns = middle->recorded_ns;
    qsort(kind.steps, kind.count, sizeof *kind.steps, by_time);
    struct swap_step median = *middle;
    median.recorded_ns = recorded_ns;
    middle->curve.items = NULL;
    return median;
}

struct swap_step swap_steps_take_typical(swap_steps *steps, uint64_t last_ops, const char **doubt)
{
    struct kind kind = main_kind(steps);
    struct swap_step typical = {0};
    if (kind.count > 0) {
        if (is_much_longer(last_ops, kind.steps->ops))
            *doubt = "the trace has few of the program's whole steps; record more";
        else if (is_often_left(kind))
            *doubt = "the program often does something other than the step that was learned";
        typical = take_median(kind);
    }
    FOR_EACH (step, steps)
        free(step->curve.items);
    free(steps->items);
    return typical;
}
