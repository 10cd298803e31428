#include "tools/analysis/leaks/clock.h"

#include <math.h>

enum { MAX_SAMPLES = 1 << 15 };

static void keep_sample(struct run_clock *clock)
{
    size_t *count = &clock->samples.count;
    if (*count && clock->now.tick - clock->samples.items[*count - 1].tick < clock->stride)
        return;
    *ARRAY_PUSH(&clock->samples) = clock->now;
    if (*count < MAX_SAMPLES)
        return;
    *count /= 2;
    for (size_t i = 0; i < *count; i++)
        clock->samples.items[i] = clock->samples.items[2 * i];
    clock->stride = 2 * clock->now.tick / MAX_SAMPLES;
}

void clock_advance(struct run_clock *clock, const struct record *record)
{
    struct instant *now = &clock->now;
    clock->frees += record->kind == RECORD_FREE;
    if (record->kind == RECORD_FREE || record->kind == RECORD_SURVIVOR)
        return;
    double ticks = (double)record->tick - now->tick, steps = record->kind == RECORD_STEP;
    if (ticks > 0) {
        keep_sample(clock);
        clock->frees += ticks - 1; /* a summary skipped them; nearly all were freed again */
        *now = (struct instant){(double)record->tick, (double)record->t_ns,   now->steps,
                                clock->frees,         now->tensor_high_bytes, ticks - 1};
    }
    if (clock->steps->source == STEPS_MARKED && (steps > 0 || record->kind == RECORD_SUMMARY))
        steps = (double)(uint64_t)record->bytes - now->steps;
    else if (clock->steps->certain && clock->steps->source == STEPS_REPEAT && ticks > 1)
        steps = ticks / fmax(1, clock->steps->mean_ticks);
    if (steps > 0) {
        clock->first_step_tick = now->steps > 0 ? clock->first_step_tick : now->tick;
        clock->last_step_tick = now->tick;
        now->steps += steps;
    }
}

struct instant clock_at(const struct run_clock *clock, double tick)
{
    size_t count = clock->samples.count;
    if (!count || tick >= clock->now.tick)
        return clock->now;
    size_t before = PARTITION_POINT(i, count - 1, clock->samples.items[i + 1].tick <= tick);
    const struct instant *a = &clock->samples.items[before];
    const struct instant *b = before + 1 < count ? a + 1 : &clock->now;
    double share = fmax(0, tick - a->tick) / (b->tick - a->tick);
#define BETWEEN(field) (a->field + share * (b->field - a->field))
    return (struct instant){tick,
                            BETWEEN(t_ns),
                            BETWEEN(steps),
                            BETWEEN(frees),
                            BETWEEN(tensor_high_bytes),
                            share > 0 ? b->unseen : a->unseen};
}
