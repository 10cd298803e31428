#include "tools/analysis/compare/diff.h"

#include <stdlib.h>
#include <string.h>

struct sided_line {
    const struct line_profile *profile;
    bool is_after;
};

/* Lines with no function name, such as offsets in a library, are each a group of their own. */
static int by_function(const struct line *a, const struct line *b)
{
    int order = strcmp(a->file, b->file);
    order = order ? order : strcmp(a->function, b->function);
    return order || *a->function ? order : strcmp(a->name, b->name);
}

static int by_position(const struct line *a, const struct line *b)
{
    return a->number != b->number ? SMALLER_FIRST(a->number, b->number) : strcmp(a->name, b->name);
}

static int by_function_side_and_number(const void *left, const void *right)
{
    const struct sided_line *a = left, *b = right;
    int order = by_function(a->profile->line, b->profile->line);
    order = order ? order : a->is_after - b->is_after;
    return order ? order : by_position(a->profile->line, b->profile->line);
}

static bool differs(const struct line_change *change)
{
    const struct tally *before = &change->before.tally, *after = &change->after.tally;
    return change_at_peak(change) || before->allocs != after->allocs ||
           before->sum_bytes != after->sum_bytes || before->min_bytes != after->min_bytes ||
           before->max_bytes != after->max_bytes;
}

/* Pairs one function's lines: the old run's start at `before`, the new run's at `after`. */
static void pair_lines(line_changes *changes, const struct sided_line *before,
                       const struct sided_line *after, const struct sided_line *end)
{
    const struct sided_line *before_end = after;
    bool in_order = before_end - before == end - after;
    while (before < before_end || after < end) {
        int order = before == before_end ? 1
                    : after == end       ? -1
                    : in_order           ? 0
                                         : by_position(before->profile->line, after->profile->line);
        struct line_change change = {0};
        if (order <= 0)
            change.before = *(before++)->profile;
        if (order >= 0)
            change.after = *(after++)->profile;
        if (differs(&change))
            *ARRAY_PUSH(changes) = change;
    }
}

static int most_changed_first(const void *left, const void *right)
{
    const struct line_change *a = left, *b = right;
    int order = LARGER_FIRST(llabs(change_at_peak(a)), llabs(change_at_peak(b)));
    if (!order)
        order = LARGER_FIRST(distance(a->before.tally.sum_bytes, a->after.tally.sum_bytes),
                             distance(b->before.tally.sum_bytes, b->after.tally.sum_bytes));
    return order ? order : strcmp(changed_line(a)->name, changed_line(b)->name);
}

line_changes diff_lines(const struct place_profile *before, const struct place_profile *after)
{
    ARRAY_OF(struct sided_line) all = {0};
    FOR_EACH (line, &before->lines)
        *ARRAY_PUSH(&all) = (struct sided_line){line, false};
    FOR_EACH (line, &after->lines)
        *ARRAY_PUSH(&all) = (struct sided_line){line, true};
    ARRAY_SORT(&all, by_function_side_and_number);

    line_changes changes = {0};
    for (size_t first = 0, end = 0; first < all.count; first = end) {
        size_t befores = 0;
        while (end < all.count &&
               by_function(all.items[first].profile->line, all.items[end].profile->line) == 0)
            befores += !all.items[end++].is_after;
        pair_lines(&changes, all.items + first, all.items + first + befores, all.items + end);
    }
    free(all.items);
    ARRAY_SORT(&changes, most_changed_first);
    return changes;
}

place_changes diff_places(const struct profile *before, const struct profile *after)
{
    static const struct place_profile absent;
    place_changes changes = {0};
    size_t earlier = 0, later = 0;
    while (earlier < before->places.count || later < after->places.count) {
        int order = earlier == before->places.count ? 1
                    : later == after->places.count
                        ? -1
                        : place_compare(&before->places.items[earlier].place,
                                        &after->places.items[later].place);
        struct place_change change = {
            .before = order <= 0 ? &before->places.items[earlier++] : &absent,
            .after = order >= 0 ? &after->places.items[later++] : &absent};
        change.place = order <= 0 ? change.before->place : change.after->place;
        change.lines = diff_lines(change.before, change.after);
        if (change.lines.count || change.before->peak_bytes[LEVEL_USED] ||
            change.after->peak_bytes[LEVEL_USED] || change.before->peak_bytes[LEVEL_DRIVER] ||
            change.after->peak_bytes[LEVEL_DRIVER])
            *ARRAY_PUSH(&changes) = change;
    }
    return changes;
}

void place_changes_clear(place_changes *changes)
{
    FOR_EACH (change, changes)
        free(change->lines.items);
    free(changes->items);
}
