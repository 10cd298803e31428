#include "tools/views/compare/check.h"

#include <stdlib.h>

#include "base/log.h"
#include "tools/views/findings.h"
#include "tools/views/json.h"
#include "tools/views/text.h"
#include "trace/format/format.h"

enum { DOUBTS_SHOWN = 5 }; /* a killed job has one for each of its ranks */

static const struct {
    const char *flag, *what, *column;
} names[BUDGET_KINDS] = {
    [BUDGET_PEAK] = {"peak", "the peak in use", ">at the peak"},
    [BUDGET_HELD] = {"held", "the peak held", ">in use then"},
    [BUDGET_PROCESS] = {"process", "the whole process's peak", ">at the peak"},
    [BUDGET_GROWTH] = {"growth", "the growth per step", ">per step"},
    [BUDGET_RISE] = {"rise", "the peak's rise over the baseline", ">more at the peak"},
};

static void print_result(const struct budget_result *result, uint64_t top)
{
    uint64_t excess = minus_or_zero(result->found_bytes, result->budget_bytes);
    text_print("%s: %s is %s on %s of %s, %s%s the budget of %s.", excess ? "FAILED" : "ok",
               result->per_minute ? "the growth per minute" : names[result->kind].what,
               format_size(result->found_bytes).text, result->place.title.text,
               result->process->label, excess ? format_size(excess).text : "",
               excess ? " over" : "within", format_size(result->budget_bytes).text);
    if (!excess || !result->blamed.count)
        return;
    struct table *table =
        table_new(result->per_minute ? ">per minute" : names[result->kind].column, "line", NULL);
    for (size_t i = 0; i < min_u64(top, result->blamed.count); i++) {
        const struct line_amount *amount = &result->blamed.items[i];
        table_size(table, amount->bytes);
        table_text(table, amount->what ? "%s (%s)" : "%s", amount->line->name, amount->what);
    }
    table_print(table);
}

static void print_unjudged_memory(const struct check *check)
{
    memory_set unjudged = 0;
    FOR_EACH (result, &check->results)
        unjudged |= check->used & ~result->judged;
    for (int memory = 0; memory < MEMORY_KINDS; memory++) {
        if (!(unjudged & MEMORY_BIT(memory)))
            continue;
        const struct place_profile *place =
            profile_highest(&check->profile, MEMORY_BIT(memory), LEVEL_USED);
        text_print("Not held to every budget: %s memory, with a peak of %s; see --memory.",
                   memory_words[memory], format_size(place->peak_bytes[LEVEL_USED]).text);
    }
}

static void print_unjudged_process(const struct check *check)
{
    FOR_EACH (result, &check->results)
        if (result->kind == BUDGET_PROCESS)
            return;
    const struct place_profile *place =
        profile_highest(&check->profile, MEMORY_BIT(MEMORY_DEVICE), LEVEL_PROCESS);
    if (place && place->process_peak.is_notable)
        text_print("The whole process peaked at %s on %s; --process sets a budget for that.",
                   format_size(place->peak_bytes[LEVEL_PROCESS]).text, place->place.title.text);
}

static void log_each_doubt(const doubt_list *doubts, const char *prefix)
{
    size_t shown = 0;
    for (int kind = DOUBT_UNANSWERABLE; kind >= DOUBT_INCOMPLETE; kind--)
        FOR_EACH (doubt, doubts)
            if ((int)doubt->kind == kind && shown++ < DOUBTS_SHOWN)
                log_error("%s: %s", prefix, doubt->text);
    if (shown > DOUBTS_SHOWN)
        log_error("%s: and %zu more reasons", prefix, shown - DOUBTS_SHOWN);
}

void print_check(const struct check *check, uint64_t top)
{
    for (int broken = 1; broken >= 0; broken--)
        FOR_EACH (result, &check->results)
            if (is_broken(result) == broken)
                print_result(result, top);
    print_unjudged_memory(check);
    print_unjudged_process(check);
    char *run = run_describe(check->profile.compared.stats.run);
    text_print("Judged %s%s.", check->doubts.count ? "only part of " : "", run);
    free(run);
    FOR_EACH (process, &check->profile.compared.stats.processes) {
        if (process->ended && process->end.status != 0) {
            text_print("%s exited with status %d, so it may not have done all its work.",
                       process->process->label, process->end.status);
            break;
        }
    }
    print_roles(&check->profile.compared, "Peaks by role:", top);
    log_each_doubt(&check->doubts, "not judged");
}

void log_doubts(const struct check *check)
{
    log_each_doubt(&check->doubts, "can't tell");
    char *run = run_describe(check->profile.compared.stats.run);
    log_error("that is %s%s", run,
              doubts_include(&check->doubts, DOUBT_UNANSWERABLE)
                  ? ""
                  : "; no budget is broken so far, and --partial accepts that");
    free(run);
}

static json_t *memories_json(memory_set memories)
{
    json_t *words = json_array();
    for (int memory = 0; memory < MEMORY_KINDS; memory++)
        if (memories & MEMORY_BIT(memory))
            json_push(words, json_text(memory_words[memory]));
    return words;
}

static json_t *result_json(const struct budget_result *result, memory_set used, uint64_t top)
{
    json_t *lines = json_array();
    for (size_t i = 0; is_broken(result) && i < min_u64(top, result->blamed.count); i++) {
        json_t *line = line_json(result->blamed.items[i].line);
        json_put_u64(line, "bytes", result->blamed.items[i].bytes);
        json_put(line, "what", json_text(result->blamed.items[i].what));
        json_push(lines, line);
    }
    json_t *object = place_json(&result->place);
    json_put(object, "budget", json_text(names[result->kind].flag));
    json_put(object, "ok", json_boolean(!is_broken(result)));
    json_put_u64(object, "budget_bytes", result->budget_bytes);
    json_put_u64(object, "found_bytes", result->found_bytes);
    if (result->kind == BUDGET_GROWTH)
        json_put(object, "per", json_text(result->per_minute ? "minute" : "step"));
    json_put(object, "judged", memories_json(result->judged));
    json_put(object, "not_judged", memories_json(used & ~result->judged));
    json_put(object, "process", process_json(result->process));
    json_put(object, "lines", lines);
    return object;
}

void print_check_json(const struct check *check, bool passed, uint64_t top)
{
    const struct run *run = check->profile.compared.stats.run;
    json_t *results = json_array(), *doubts = json_array(), *traces = json_array();
    FOR_EACH (result, &check->results)
        json_push(results, result_json(result, check->used, top));
    FOR_EACH (doubt, &check->doubts)
        json_push(doubts, json_text(doubt->text));
    FOR_EACH (process, &run->processes)
        json_push(traces, json_text(process->name));
    json_print(must(json_pack("{s:b, s:o, s:o, s:{s:o, s:o, s:o}, s:o}", "ok", passed, "checks",
                              results, "doubts", doubts, "run", "unix_ns", json_u64(run->unix_ns),
                              "age_ns", json_u64(run_age_ns(run)), "traces", traces, "ranks",
                              ranks_json(&check->profile.compared.ranks, top))));
}
