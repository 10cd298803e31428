#include "tools/views/compare/diff.h"

#include <stdio.h>
#include <stdlib.h>

#include "tools/analysis/groups/groupings.h"
#include "tools/views/findings.h"
#include "tools/views/json.h"
#include "tools/views/model/categories.h"
#include "tools/views/process_peak.h"
#include "tools/views/text.h"
#include "trace/format/format.h"

static uint64_t mean_bytes(const struct tally *tally)
{
    return tally->allocs ? tally->sum_bytes / tally->allocs : 0;
}

static void print_headline(const struct place_change *change)
{
    uint64_t before = change->before->peak_bytes[LEVEL_USED];
    uint64_t after = change->after->peak_bytes[LEVEL_USED];
    uint64_t by = max_u64(before, after) - min_u64(before, after);
    if (!by)
        text_print("The peak on %s stayed at %s.", change->place.title.text,
                   format_size(after).text);
    else if (!before || !after)
        text_print("Only the run %s uses %s, with a peak of %s.", before ? "before" : "after",
                   change->place.title.text, format_size(by).text);
    else
        text_print("The peak on %s %s by %s (%s), from %s to %s.", change->place.title.text,
                   after < before ? "fell" : "rose", format_size(by).text,
                   format_percent(by, before).text, format_size(before).text,
                   format_size(after).text);
}

/* A row: the side, its figures, and then a last cell for the caller to fill. */
static void table_side(struct table *table, const char *side, const struct tally *tally,
                       uint64_t peak_bytes)
{
    const uint64_t sizes[] = {tally->min_bytes, tally->max_bytes, mean_bytes(tally), peak_bytes};
    table_text(table, "%s", side);
    table_count(table, tally->allocs);
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++)
        table_text(table, "%s", tally->allocs ? format_size(sizes[i]).text : "-");
}

static void print_levels(const struct place_change *change)
{
    const struct place_profile *before = change->before, *after = change->after;
    struct table *table = table_new("", ">count", ">min", ">max", ">mean", ">peak", "level", NULL);
    for (int level = LEVEL_TENSOR; level >= 0; level--) {
        if (!before->tallies[level].allocs && !after->tallies[level].allocs)
            continue;
        table_side(table, "before", &before->tallies[level], before->peak_bytes[level]);
        table_text(table, "%s", level_titles[level]);
        table_side(table, "after", &after->tallies[level], after->peak_bytes[level]);
        table_text(table, "  %s",
                   format_size_change(after->peak_bytes[level] - before->peak_bytes[level]).text);
    }
    table_print(table);
}

static void print_lines(const line_changes *lines, uint64_t top)
{
    struct table *table =
        table_new("", ">count", ">min", ">max", ">mean", ">at peak", ">change", NULL);
    for (size_t i = 0; i < min_u64(top, lines->count); i++) {
        const struct line_change *change = &lines->items[i];
        const struct line_profile *before = &change->before, *after = &change->after;
        bool moved = before->line && after->line && before->line->number != after->line->number;
        char *title = must_format(moved ? "%s; was line %u" : "%s", changed_line(change)->name,
                                  moved ? before->line->number : 0);
        table_title(table, title);
        free(title);
        table_side(table, "  before", &before->tally, before->at_peak_bytes);
        table_text(table, "%s", "");
        table_side(table, "  after", &after->tally, after->at_peak_bytes);
        table_text(table, "%s", format_size_change(change_at_peak(change)).text);
    }
    table_print(table);
    if (lines->count > top)
        text_print("  and %s more", format_count(lines->count - top).text);
}

void print_diff(const place_changes *changes, uint64_t top)
{
    if (!changes->count)
        puts("Nothing was allocated in either run.");
    FOR_EACH (change, changes) {
        uint64_t peak_bytes =
            max_u64(change->before->peak_bytes[LEVEL_USED], change->after->peak_bytes[LEVEL_USED]);
        if (change != changes->items && place_is_trifling(&change->place, peak_bytes))
            continue;
        if (change != changes->items)
            putchar('\n');
        print_process_change(change->place.title.text, &change->before->process_peak,
                             &change->after->process_peak);
        print_headline(change);
        print_category_changes(&change->before->categories, &change->after->categories);
        print_levels(change);
        if (!change->lines.count)
            printf("No %s changed.\n", grouping_word());
        else if (grouping_chosen())
            printf("\nWhat changed, by %s:\n", grouping_word());
        else
            puts("\nThe lines that changed:");
        if (change->lines.count)
            print_lines(&change->lines, top);
    }
}

static json_t *tally_json(json_t *object, const struct tally *tally)
{
    json_put_u64(object, "allocs", tally->allocs);
    json_put_u64(object, "min_bytes", tally->min_bytes);
    json_put_u64(object, "max_bytes", tally->max_bytes);
    json_put_u64(object, "mean_bytes", mean_bytes(tally));
    return object;
}

static json_t *side_json(const struct place_profile *side)
{
    json_t *object = json_object();
    json_put_u64(object, "peak_bytes", side->peak_bytes[LEVEL_USED]);
    json_put_u64(object, "process_bytes", side->peak_bytes[LEVEL_PROCESS]);
    put_categories(object, &side->categories, &side->categories.at_peak);
    json_put(object, "process_ledger", breakdown_json(&side->process_peak.breakdown));
    for (int level = 0; level < BLOCK_LEVELS; level++) {
        json_t *figures = tally_json(json_object(), &side->tallies[level]);
        json_put_u64(figures, "peak_bytes", side->peak_bytes[level]);
        json_put(object, level_words[level], figures);
    }
    return object;
}

static json_t *line_side_json(const struct line_profile *side)
{
    if (!side->line)
        return json_null();
    json_t *object = tally_json(json_object(), &side->tally);
    json_put_u64(object, "at_peak_bytes", side->at_peak_bytes);
    json_put_u64(object, "number", side->line->number);
    return object;
}

static json_t *place_change_json(const struct place_change *change, uint64_t top)
{
    json_t *lines = json_array();
    for (size_t i = 0; i < min_u64(top, change->lines.count); i++) {
        const struct line_change *pair = &change->lines.items[i];
        json_t *line = line_json(changed_line(pair));
        json_put(line, "change_at_peak_bytes", json_integer(change_at_peak(pair)));
        json_put(line, "before", line_side_json(&pair->before));
        json_put(line, "after", line_side_json(&pair->after));
        json_push(lines, line);
    }
    json_t *object = place_json(&change->place);
    uint64_t moved = change->after->peak_bytes[LEVEL_USED] - change->before->peak_bytes[LEVEL_USED];
    json_put(object, "peak_change_bytes", json_integer((json_int_t)moved));
    json_put(object, "before", side_json(change->before));
    json_put(object, "after", side_json(change->after));
    json_put(object, "lines", lines);
    return object;
}

json_t *diff_json(const place_changes *changes, uint64_t top)
{
    json_t *places = json_array();
    FOR_EACH (change, changes)
        json_push(places, place_change_json(change, top));
    return must(json_pack("{s:o}", "memory", places));
}
