#include "tools/views/process_peak.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tools/views/findings.h"
#include "tools/views/json.h"
#include "tools/views/text.h"

/* The driver's figures move by a page or two between runs of the same job. */
#define VISIBLE_CHANGE_BYTES (8 * MIB)

void print_process_peak(const struct account_stats *account, uint64_t top)
{
    const struct process_peak *peak = &account->process_peak;
    if (!peak->is_notable)
        return;
    putchar('\n');
    print_sentence(process_peak_sentence(peak, account->title.text));
    if (top == 0)
        return;
    struct table *table = table_new(">bytes", ">share", "what", "line", NULL);
    for (size_t i = 0; i < min_u64(top, peak->lines.count); i++) {
        const struct line_amount *amount = &peak->lines.items[i];
        table_size(table, amount->bytes);
        table_percent(table, amount->bytes, peak->breakdown.total_bytes);
        table_text(table, "%s", amount->what);
        table_text(table, "%s", amount->stack ? amount->line->name : "");
    }
    table_print(table);
}

void print_process_peaks(const struct process_stats *process, uint64_t top)
{
    FOR_EACH (account, &process->accounts)
        print_process_peak(account, top);
}

json_t *process_peak_json(const struct account_stats *account, uint64_t top)
{
    const struct process_peak *peak = &account->process_peak;
    if (!peak->breakdown.total_bytes)
        return json_null();
    json_t *lines = json_array();
    for (size_t i = 0; i < min_u64(top, peak->lines.count); i++) {
        json_t *line = line_json(peak->lines.items[i].line);
        json_put_u64(line, "bytes", peak->lines.items[i].bytes);
        json_put(line, "what", json_text(peak->lines.items[i].what));
        json_push(lines, line);
    }
    char *sentence = peak->is_notable ? process_peak_sentence(peak, account->title.text) : NULL;
    json_t *object = json_object();
    json_put_u64(object, "bytes", peak->breakdown.total_bytes);
    json_put_u64(object, "used_bytes", peak->moment.bytes[LEVEL_USED]);
    json_put_u64(object, "t_ns", peak->moment.t_ns);
    json_put(object, "finding", json_text(sentence));
    json_put(object, "ledger", breakdown_json(&peak->breakdown));
    json_put(object, "lines", lines);
    free(sentence);
    return object;
}

static const char *largest_line(const struct process_peak *peak, enum share share)
{
    const char *what = share == SHARE_FRAMEWORK_CACHE
                           ? framework_titles(peak->breakdown.framework)->segments
                           : share_title(share);
    FOR_EACH (amount, &peak->lines)
        if (amount->stack && strcmp(amount->what, what) == 0)
            return amount->line->name;
    return "";
}

static void add_change(struct table *table, uint64_t before, uint64_t after, const char *title,
                       const char *line)
{
    if (distance(before, after) < VISIBLE_CHANGE_BYTES)
        return;
    table_text(table, "%s", format_size_change((int64_t)(after - before)).text);
    table_size(table, before);
    table_size(table, after);
    table_text(table, "%s", title);
    table_text(table, "%s", line);
}

void print_process_change(const char *place, const struct process_peak *before,
                          const struct process_peak *after)
{
    const struct breakdown *old = &before->breakdown, *new = &after->breakdown;
    uint64_t old_rest = minus_or_zero(old->total_bytes, before->moment.bytes[LEVEL_USED]);
    uint64_t new_rest = minus_or_zero(new->total_bytes, after->moment.bytes[LEVEL_USED]);
    if (!old->total_bytes || !new->total_bytes ||
        distance(old_rest, new_rest) < VISIBLE_CHANGE_BYTES)
        return;
    text_print("The whole process's peak on %s went from %s to %s (%s):", place,
               format_size(old->total_bytes).text, format_size(new->total_bytes).text,
               format_size_change((int64_t)(new->total_bytes - old->total_bytes)).text);
    struct table *table = table_new(">change", ">before", ">after", "what", "mostly at", NULL);
    for (enum share share = 0; share < SHARES; share++)
        add_change(table, old->bytes[share], new->bytes[share], breakdown_title(new, share),
                   largest_line(old->bytes[share] > new->bytes[share] ? before : after, share));
    add_change(table, old->remainder_bytes, new->remainder_bytes, "remainder", "");
    table_print(table);
    putchar('\n');
}
