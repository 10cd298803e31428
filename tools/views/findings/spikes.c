/* What `spikes` found, as sentences, tables and JSON. */
#include <stdio.h>
#include <stdlib.h>

#include "tools/analysis/groups/groupings.h"
#include "tools/views/findings.h"
#include "tools/views/json.h"
#include "tools/views/mechanisms.h"
#include "tools/views/source_text.h"
#include "tools/views/text.h"

enum { FUNCTIONS_SHOWN = 3, WORTH_SAYING_DIVISOR = 100 /* of the peak */ };

static const char *high_name(const struct spikes *spikes, const struct account_spikes *account)
{
    if (spikes->outline.steps.mean_allocs)
        return "a step's high";
    return account->peak_bytes > account->high.run_bytes ? "the high before the summaries"
                                                         : "the peak";
}

char *spikes_sentence(const struct spikes *spikes, const struct account_spikes *account)
{
    const char *title = account->place.title.text;
    struct short_text high = format_size(account->high.step_bytes);
    if (!account->high.run_bytes)
        return must_format("No spikes can be seen on %s: all of its events are in summary.", title);
    if (account->floor.step_bytes == account->high.step_bytes || !account->lines.count)
        return must_format("No spikes on %s: %s, %s, would be the same without short-lived blocks.",
                           title, high_name(spikes, account), high.text);
    const struct spike *first = account->lines.items;
    char *subject =
        account->led_by_function
            ? must_format(
                  "%s and the rest of that function make the largest spike on %s. Without their",
                  first->line->name, title)
            : must_format("%s makes the largest spike on %s. Without its", first->line->name,
                          title);
    uint64_t fall = leading_fall(account);
    char *sentence =
        must_format("%s short-lived blocks %s, %s, would fall by %s (%s); without any, by %s.",
                    subject, high_name(spikes, account), high.text, format_size(fall).text,
                    format_percent(fall, account->high.step_bytes).text,
                    format_size(step_fall(account, account->floor)).text);
    free(subject);
    return sentence;
}

static void print_lines(const struct account_spikes *account, uint64_t top)
{
    struct table *table =
        table_new(">fall alone", ">with those above", ">mean at high", grouping_word(), NULL);
    for (size_t i = 0; i < min_u64(top, account->lines.count); i++) {
        const struct spike *spike = &account->lines.items[i];
        table_size(table, step_fall(account, spike->without));
        table_size(table, step_fall(account, spike->without_above));
        table_size(table, spike->at_high_bytes);
        table_text(table, "%s", spike->line->name);
        if (i < SOURCES_SHOWN)
            table_source(table, spike->line);
    }
    table_print(table);
}

static void print_functions(const struct account_spikes *account)
{
    size_t shown = 0;
    FOR_EACH (function, &account->functions) {
        uint64_t fall = step_fall(account, function->without);
        if (!is_multiline_function(function) || !fall || shown++ >= FUNCTIONS_SHOWN)
            continue;
        text_print("Without those of all %s lines of %s, it would fall by %s, to %s.",
                   format_count(function->line_count).text, function->line->function,
                   format_size(fall).text, format_size(function->without.step_bytes).text);
    }
}

/* The peak can fall no further than what lies outside the steps allows. */
static void print_peak_elsewhere(const struct account_spikes *account, uint64_t top)
{
    if (account->peak_bytes > account->high.run_bytes) {
        text_print("The run's peak, %s, came in a summary stretch; `mempool peak` shows it.",
                   format_size(account->peak_bytes).text);
        return;
    }
    size_t shown = min_u64(top, account->lines.count);
    struct high left = shown ? account->lines.items[shown - 1].without_above : account->high;
    if (left.run_bytes > left.step_bytes + account->peak_bytes / WORTH_SAYING_DIVISOR)
        text_print("The warm-up or the last step has a high of its own: without the lines above, "
                   "the run's peak of %s would still be %s.",
                   format_size(account->peak_bytes).text, format_size(left.run_bytes).text);
}

void print_spikes(const struct spikes *spikes, uint64_t top)
{
    if (!spikes->accounts.count)
        puts("Nothing was allocated.\n");
    FOR_EACH (finding, &spikes->mechanisms) {
        print_mechanism(finding);
        putchar('\n');
    }
    FOR_EACH (account, &spikes->accounts) {
        if (account != spikes->accounts.items &&
            place_is_trifling(&account->place, account->peak_bytes))
            continue;
        print_sentence(spikes_sentence(spikes, account));
        if (account->floor.step_bytes < account->high.step_bytes && account->lines.count) {
            print_lines(account, top);
            print_functions(account);
        }
        print_peak_elsewhere(account, top);
        for (size_t i = 0; i < min_u64(top, account->lines.count); i++)
            print_stack(account->lines.items[i].line, &account->lines.items[i].frames);
        putchar('\n');
    }
    print_outline(&spikes->outline);
}

static json_t *fall_json(const struct account_spikes *account, struct high without)
{
    json_t *object = json_object();
    json_put_u64(object, "high_bytes", step_fall(account, without));
    json_put(object, "peak_bytes",
             account->peak_bytes > account->high.run_bytes
                 ? json_null()
                 : json_u64(account->high.run_bytes - without.run_bytes));
    return object;
}

static json_t *account_spikes_json(const struct account_spikes *account, uint64_t top)
{
    json_t *lines = json_array(), *functions = json_array();
    for (size_t i = 0; i < min_u64(top, account->lines.count); i++) {
        const struct spike *spike = &account->lines.items[i];
        json_t *line = line_json(spike->line);
        json_put_u64(line, "at_high_bytes", spike->at_high_bytes);
        json_put(line, "fall", fall_json(account, spike->without));
        json_put(line, "fall_with_above", fall_json(account, spike->without_above));
        if (spike->frames.count)
            json_put(line, "stack", stack_json(&spike->frames));
        json_push(lines, line);
    }
    for (size_t i = 0; i < min_u64(top, account->functions.count); i++) {
        const struct function_spike *spike = &account->functions.items[i];
        json_t *function = json_object();
        json_put(function, "file", json_text(spike->line->file));
        json_put(function, "function", json_text(spike->line->function));
        json_put_u64(function, "lines", spike->line_count);
        json_put(function, "fall", fall_json(account, spike->without));
        json_push(functions, function);
    }
    json_t *object = place_json(&account->place);
    json_put_u64(object, "peak_bytes", account->peak_bytes);
    json_put_u64(object, "high_bytes", account->high.step_bytes);
    json_put(object, "fall_without_any", fall_json(account, account->floor));
    json_put(object, "lines", lines);
    json_put(object, "functions", functions);
    return object;
}

json_t *spikes_json(const struct spikes *spikes, uint64_t top)
{
    json_t *accounts = json_array();
    FOR_EACH (account, &spikes->accounts)
        json_push(accounts, account_spikes_json(account, top));
    json_t *object = outline_json(&spikes->outline);
    json_put_u64(object, "short_lived_allocs", spikes->short_age);
    json_put(object, "memory", accounts);
    json_put(object, "mechanisms", mechanisms_json(&spikes->mechanisms));
    return object;
}
