#include "tools/report/timeline.h"

#include <string.h>

#include "base/units.h"

enum { LAST_SHIFT = 63 };

/* The samples that a bucket keeps, by position. */
struct extremes {
    size_t highest[TOTALS], lowest[TOTALS];
    size_t end;
};

static struct extremes find_extremes(const struct timeline *timeline, size_t first)
{
    const struct sample *samples = timeline->samples.items;
    uint64_t bucket = samples[first].t_ns >> timeline->shift;
    struct extremes found = {{first, first, first}, {first, first, first}, first + 1};
    for (; found.end < timeline->samples.count &&
           samples[found.end].t_ns >> timeline->shift == bucket;
         found.end++) {
        for (enum total total = 0; total < TOTALS; total++) {
            uint64_t bytes = samples[found.end].totals[total];
            if (bytes > samples[found.highest[total]].totals[total])
                found.highest[total] = found.end;
            if (bytes < samples[found.lowest[total]].totals[total])
                found.lowest[total] = found.end;
        }
    }
    return found;
}

/* The first position from `at` on that the bucket keeps. */
static size_t next_kept(const struct extremes *found, size_t at)
{
    size_t next = found->end - 1;
    for (enum total total = 0; total < TOTALS; total++) {
        if (found->highest[total] >= at && found->highest[total] < next)
            next = found->highest[total];
        if (found->lowest[total] >= at && found->lowest[total] < next)
            next = found->lowest[total];
    }
    return next;
}

static void keep_extremes(struct timeline *timeline)
{
    struct sample *samples = timeline->samples.items;
    size_t kept = timeline->thinned_count;
    for (size_t at = kept; at < timeline->samples.count;) {
        struct extremes found = find_extremes(timeline, at);
        timeline->thinned_count = kept; /* the last bucket may get more samples */
        for (; at < found.end; at++) {
            at = next_kept(&found, at);
            samples[kept++] = samples[at];
        }
    }
    timeline->samples.count = kept;
}

void timeline_thin(struct timeline *timeline, size_t limit)
{
    if (timeline->samples.count <= limit)
        return;
    timeline->thinned = true;
    keep_extremes(timeline);
    while (timeline->samples.count > limit && timeline->shift < LAST_SHIFT) {
        timeline->shift++;
        timeline->thinned_count = 0;
        keep_extremes(timeline);
    }
}

void timeline_add(struct timeline *timeline, const struct sample *state)
{
    if (timeline->samples.count >= 2 * TIMELINE_SAMPLES)
        timeline_thin(timeline, TIMELINE_SAMPLES);
    *ARRAY_PUSH(&timeline->samples) = *state;
}

static void insert_at(struct timeline *timeline, size_t at, struct sample state)
{
    (void)ARRAY_PUSH(&timeline->samples);
    struct sample *slot = &timeline->samples.items[at];
    memmove(slot + 1, slot, (timeline->samples.count - 1 - at) * sizeof *slot);
    *slot = state;
}

void timeline_insert(struct timeline *timeline, const struct sample *state)
{
    size_t at = timeline->samples.count;
    while (at > 0 && timeline->samples.items[at - 1].t_ns >= state->t_ns)
        at--;
    struct sample before = at ? timeline->samples.items[at - 1] : (struct sample){0};
    before.t_ns = state->t_ns;
    insert_at(timeline, at, before);
    insert_at(timeline, at, *state);
    timeline->thinned_count = 0;
}

uint64_t timeline_highest(const struct timeline *timeline, enum total total)
{
    uint64_t highest = 0;
    FOR_EACH (sample, &timeline->samples)
        highest = max_u64(highest, sample->totals[total]);
    return highest;
}
