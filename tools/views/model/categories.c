#include "tools/views/model/categories.h"

#include <stdio.h>

#include "tools/output/table.h"
#include "tools/output/text.h"

static void print_if_estimate(bool is_estimate)
{
    if (is_estimate)
        text_print("  These are estimates: the trace lacks some lifetimes, so each stack counts "
                   "under its usual category.");
}

bool print_categories(const struct account_categories *all, const struct category_split *split)
{
    if (!all->has_model)
        return false;
    struct table *table = table_new(">bytes", ">share", ">own peak", "category", NULL);
    for (enum category each = 0; each < CATEGORIES; each++) {
        if (!all->most_bytes[each])
            continue;
        table_size(table, split->of[each].bytes);
        table_percent(table, split->of[each].bytes, split_total(split));
        table_size(table, all->most_bytes[each]);
        if (each == CATEGORY_OTHER && split->rounding_bytes)
            table_text(table, "other, of which %s is PyTorch's rounding of block sizes",
                       format_size(split->rounding_bytes).text);
        else
            table_text(table, "%s", category_titles[each]);
    }
    table_print(table);
    print_if_estimate(split->is_estimate);
    return true;
}

void print_category_changes(const struct account_categories *before,
                            const struct account_categories *after)
{
    if (!before->has_model && !after->has_model)
        return;
    struct table *table = table_new(">before", ">after", ">change", "at the peak", NULL);
    for (enum category each = 0; each < CATEGORIES; each++) {
        uint64_t was = before->at_peak.of[each].bytes, is = after->at_peak.of[each].bytes;
        if (!was && !is)
            continue;
        table_size(table, was);
        table_size(table, is);
        table_text(table, "%s", format_size_change((int64_t)(is - was)).text);
        table_text(table, "%s", category_titles[each]);
    }
    table_print(table);
    print_if_estimate(before->at_peak.is_estimate || after->at_peak.is_estimate);
    putchar('\n');
}

void put_categories(json_t *object, const struct account_categories *all,
                    const struct category_split *split)
{
    json_t *then = json_object(), *most = json_object();
    for (enum category each = 0; each < CATEGORIES; each++) {
        json_put_u64(then, category_keys[each], split->of[each].bytes);
        json_put_u64(most, category_keys[each], all->most_bytes[each]);
    }
    json_put(object, "categories", then);
    json_put(object, "category_peaks", most);
    json_put(object, "categories_estimated", json_boolean(split->is_estimate && all->has_model));
}
