/* mempool replay: what each pool would have held. */
#include <inttypes.h>

#include "base/log.h"
#include "tools/command.h"
#include "tools/commands/replay_swap.h"
#include "tools/output/json.h"
#include "tools/output/table.h"
#include "tools/output/text.h"
#include "tools/replay/compare.h"

static bool with_tensors, with_curve;

static json_t *candidate_json(const struct candidate *candidate)
{
    const struct outcome *outcome = &candidate->outcome;
    json_t *json = must(json_object());
    json_put(json, "pool", json_text(candidate->name));
    json_put(json, "finished", json_boolean(!outcome->refused_bytes));
    json_put_u64(json, "allocs", outcome->allocs);
    json_put_u64(json, "peak_live_bytes", outcome->peak_live_bytes);
    json_put_u64(json, "peak_held_bytes", outcome->peak_held_bytes);
    json_put_u64(json, "final_held_bytes", outcome->final_held_bytes);
    json_put_u64(json, "planned_allocs", outcome->planned_allocs);
    json_put_u64(json, "driver_allocs", outcome->driver_allocs);
    json_put_u64(json, "driver_bytes", outcome->driver_bytes);
    json_put(json, "hit_rate", json_ratio(outcome->hits, outcome->allocs));
    json_put_u64(json, "refused_bytes", outcome->refused_bytes);
    bool has_limit = outcome->least_limit_bytes != OPTION_UNLIMITED;
    json_put(json, "least_limit_bytes",
             has_limit ? json_u64(outcome->least_limit_bytes) : json_null());
    return json;
}

static json_t *side_by_side_json(const struct comparison *comparison)
{
    json_t *json = must(json_object()), *pools = must(json_array());
    for (size_t i = 0; i < comparison->count; i++)
        json_push(pools, candidate_json(&comparison->candidates[i]));
    json_put(json, "pools", pools);
    json_put(json, "recommended", json_text(recommend(comparison).setting));
    return json;
}

static void print_json(const struct comparison *comparison)
{
    json_t *json = comparison->count == 1 ? candidate_json(comparison->candidates)
                                          : side_by_side_json(comparison);
    json_put_u64(json, "summary_stretches", comparison->gap_count);
    json_print(json);
}

static void add_row(struct table *table, const struct candidate *candidate)
{
    const struct outcome *outcome = &candidate->outcome;
    table_text(table, "%s", candidate->name);
    if (outcome->refused_bytes) {
        table_text(table, "doesn't fit");
        for (int column = 0; column < 4; column++)
            table_text(table, "-");
    } else {
        uint64_t live = outcome->peak_live_bytes;
        table_size(table, outcome->peak_held_bytes);
        table_percent(table, minus_or_zero(outcome->peak_held_bytes, live), live);
        table_percent(table, outcome->hits, outcome->allocs);
        table_count(table, outcome->driver_allocs);
        table_size(table, outcome->driver_bytes);
    }
    if (outcome->least_limit_bytes == OPTION_UNLIMITED)
        table_text(table, "%s", outcome->refused_bytes ? "over the device" : "none");
    else
        table_text(table, "%" PRIu64 "M", outcome->least_limit_bytes / MIB);
}

static void print_headline(const struct comparison *comparison)
{
    const struct outcome *longest = &comparison->candidates[0].outcome;
    for (size_t i = 1; i < comparison->count; i++)
        if (comparison->candidates[i].outcome.allocs > longest->allocs)
            longest = &comparison->candidates[i].outcome;
    text_print("Replayed %s allocation%s, with %s live at the peak.",
               format_count(longest->allocs).text, plural(longest->allocs),
               format_size(longest->peak_live_bytes).text);
    putchar('\n');
}

static void print_notes(const struct comparison *comparison)
{
    if (comparison->gap_count > 0)
        text_print("The trace is in summary for %s stretch%s, whose calls are not replayed. "
                   "Record with MEMPOOL_TRACE_LIMIT=none to keep them.",
                   format_count(comparison->gap_count).text, comparison->gap_count > 1 ? "es" : "");
    if (comparison->has_tensors && comparison->tensors)
        text_print("These are the framework's tensors; with its own cache, the run held %s.",
                   format_size(comparison->recorded_held_bytes).text);
    else if (comparison->has_tensors)
        text_print(
            "These are the blocks of the framework's own cache; --tensors replays its tensors.");
}

static void print_advice(struct advice advice)
{
    if (!advice.setting)
        text_print("No pool fits; the last column has the limit that each needs.");
    else if (advice.reason == REASON_FITS)
        text_print("Use %s: it fits, and the default doesn't.", advice.setting);
    else if (advice.reason == REASON_LESS_MEMORY)
        text_print("Use %s: it holds %s less than the default.", advice.setting,
                   format_size(advice.gain).text);
    else if (advice.reason == REASON_FEWER_CALLS)
        text_print("Use %s: it makes %s fewer driver calls than the default.", advice.setting,
                   format_count(advice.gain).text);
    else
        text_print("Keep the default, %s: no other pool is clearly better.", advice.setting);
}

static void print_text(const struct comparison *comparison)
{
    print_headline(comparison);
    struct table *table = table_new("pool", ">peak held", ">over live", ">hits", ">driver calls",
                                    ">asked of driver", ">least limit", NULL);
    for (size_t i = 0; i < comparison->count; i++)
        add_row(table, &comparison->candidates[i]);
    table_print(table);
    if (comparison->count > 1 || comparison->gap_count > 0 || comparison->has_tensors)
        putchar('\n');
    print_notes(comparison);
    if (comparison->count > 1)
        print_advice(recommend(comparison));
}

static int report_refusal(const struct comparison *comparison)
{
    for (size_t i = 0; i < comparison->count; i++) {
        const struct candidate *candidate = &comparison->candidates[i];
        if (!candidate->outcome.refused_bytes)
            continue;
        bool limited = candidate->outcome.least_limit_bytes != OPTION_UNLIMITED;
        fflush(stdout);
        log_error("with %s, a request of %s doesn't fit %s%s", candidate->name,
                  format_size(candidate->outcome.refused_bytes).text,
                  limited ? "under the limit of " : "on the device",
                  limited ? format_size(candidate->options.limit_bytes).text : "");
        return STATUS_FAILED_CHECK;
    }
    return STATUS_OK;
}

static int replay(const struct invocation *invocation)
{
    struct options options = invocation->options;
    struct option_error error;
    bool names_pool = invocation_has_option(invocation, "pool");
    if (!options_choose_pool(&options, names_pool, &error)) {
        log_error("%s", error.text);
        return STATUS_BAD_INPUT;
    }
    struct replay_source source;
    if (!source_open(&source, invocation))
        return STATUS_BAD_INPUT;
    if (invocation->options.swap != SWAP_OFF) {
        int status = replay_swap(invocation, &source, with_curve);
        source_close(&source);
        return status;
    }
    struct comparison comparison = comparison_of(&options, !names_pool && options.plan == PLAN_OFF);
    comparison.tensors = with_tensors;
    bool read = compare(&comparison, &source);
    source_close(&source);
    if (!read)
        return STATUS_BAD_INPUT;
    (invocation->json ? print_json : print_text)(&comparison);
    return report_refusal(&comparison);
}

const struct command replay_command = {
    .name = "replay",
    .operands = "[TRACE... | CSV]",
    .summary = "show what each pool would have held, without a GPU",
    .description =
        "Runs the device allocations of a trace through the shim's own pools, and prints what each "
        "would have held and asked of the driver, the least limit under which it finishes, and "
        "which to use. With --pool or --plan auto, only that one. Exits with 1 if a request "
        "doesn't fit.\n"
        "With --swap auto and a trace recorded that way, predicts the step time under --limit.\n"
        "A CSV file has the columns op (alloc or free), id and bytes, and gets a device of 80 GiB.",
    .takes = TAKES_JSON | TAKES_TRACES | TAKES_POOL_OPTIONS,
    .flags = (const struct flag[]){{"tensors", 0, ARGUMENT_NONE, &with_tensors,
                                    .help = "replay a framework's tensors in place of its blocks"},
                                   {"curve", 0, ARGUMENT_NONE, &with_curve,
                                    .help = "with --swap auto, show a step's memory against time"},
                                   {0}},
    .run = replay,
};
