/* Pairs the lines of two runs. An edit moves line numbers, so where a function allocates on as many
 * lines after as before, they are paired in order; otherwise by number. */
#pragma once

#include "tools/analysis/compare/profile.h"

/* A side on which the line doesn't allocate is all zeros, with no `line`. */
struct line_change {
    struct line_profile before, after;
};

typedef ARRAY_OF(struct line_change) line_changes;

/* The lines that differ: by the change at the peak, then in all that they allocate, largest first.
 * The caller frees the items. */
line_changes diff_lines(const struct place_profile *before, const struct place_profile *after);

/* The line as it is now, or as it was if it has gone. */
static inline const struct line *changed_line(const struct line_change *change)
{
    return change->after.line ? change->after.line : change->before.line;
}

static inline int64_t change_at_peak(const struct line_change *change)
{
    return (int64_t)(change->after.at_peak_bytes - change->before.at_peak_bytes);
}

/* One device and kind of memory. A side that lacks it is all zeros. */
struct place_change {
    struct place place;
    const struct place_profile *before, *after;
    line_changes lines;
};

typedef ARRAY_OF(struct place_change) place_changes;

/* Points into the profiles. */
place_changes diff_places(const struct profile *before, const struct profile *after);
void place_changes_clear(place_changes *changes);
