/* mempool check: exits 1 when a budget is broken, for CI. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "tools/analysis/compare/budgets.h"
#include "tools/command.h"
#include "tools/views/findings.h"
#include "tools/views/json.h"
#include "tools/views/text.h"

static struct budgets budgets = {{NO_BUDGET, NO_BUDGET, NO_BUDGET, NO_BUDGET},
                                 .memory = MEMORY_AUTO};
static const char *baseline_path, *rise_text;

static const struct {
    const char *flag, *what, *column;
} names[BUDGET_KINDS] = {
    [BUDGET_PEAK] = {"peak", "the peak in use", ">at the peak"},
    [BUDGET_HELD] = {"held", "the peak held", ">in use then"},
    [BUDGET_GROWTH] = {"growth", "the growth per step", ">per step"},
    [BUDGET_RISE] = {"rise", "the peak's rise over the baseline", ">more at the peak"},
};

static void print_verdict(const struct verdict *verdict, uint64_t top)
{
    uint64_t excess = minus_or_zero(verdict->found_bytes, verdict->budget_bytes);
    text_print("%s: %s is %s on %s of %s, %s%s the budget of %s.", excess ? "FAILED" : "ok",
               names[verdict->kind].what, format_size(verdict->found_bytes).text,
               verdict->place.title.text, verdict->process->label,
               excess ? format_size(excess).text : "", excess ? " over" : "within",
               format_size(verdict->budget_bytes).text);
    if (!excess || !verdict->blamed.count)
        return;
    struct table *table = table_new(names[verdict->kind].column, "line", NULL);
    for (size_t i = 0; i < min_u64(top, verdict->blamed.count); i++) {
        table_size(table, verdict->blamed.items[i].bytes);
        table_text(table, "%s", verdict->blamed.items[i].line->name);
    }
    table_print(table);
}

static json_t *verdict_json(const struct verdict *verdict, uint64_t top)
{
    json_t *lines = json_array();
    for (size_t i = 0; is_broken(verdict) && i < min_u64(top, verdict->blamed.count); i++) {
        json_t *line = line_json(verdict->blamed.items[i].line);
        json_put_u64(line, "bytes", verdict->blamed.items[i].bytes);
        json_push(lines, line);
    }
    json_t *object = place_json(&verdict->place);
    json_put(object, "budget", json_text(names[verdict->kind].flag));
    json_put(object, "ok", json_boolean(!is_broken(verdict)));
    json_put_u64(object, "budget_bytes", verdict->budget_bytes);
    json_put_u64(object, "found_bytes", verdict->found_bytes);
    json_put(object, "process", process_json(verdict->process));
    json_put(object, "lines", lines);
    return object;
}

static int show(const verdicts *found, const struct compared_run *compared,
                const struct invocation *invocation)
{
    bool ok = true;
    FOR_EACH (verdict, found)
        ok &= !is_broken(verdict);
    if (invocation->json) {
        json_t *checks = json_array();
        FOR_EACH (verdict, found)
            json_push(checks, verdict_json(verdict, invocation->top));
        json_print(must(json_pack("{s:b, s:o, s:o}", "ok", ok, "checks", checks, "ranks",
                                  ranks_json(&compared->ranks, invocation->top))));
    } else {
        for (int broken = 1; broken >= 0; broken--)
            FOR_EACH (verdict, found)
                if (is_broken(verdict) == broken)
                    print_verdict(verdict, invocation->top);
        print_roles(compared, "Peaks by role:", invocation->top);
    }
    return ok ? STATUS_OK : STATUS_FAILED_CHECK;
}

/* A bare "5" could mean percent or bytes, so only 0 may go without a unit. */
static bool parse_rise(const char *text)
{
    char *unit;
    double number = strtod(text, &unit);
    unit += strspn(unit, " ");
    budgets.bytes[BUDGET_RISE] = 0;
    if (unit != text && strcmp(unit, "%") == 0 && number >= 0 && isfinite(number)) {
        budgets.rise_share = number / 100;
        return true;
    }
    if ((*unit || number == 0) && parse_size(text, &budgets.bytes[BUDGET_RISE]))
        return true;
    log_error("--rise %s is not a rise; use a share such as 5%%, or a size such as 200M", text);
    return false;
}

static bool settle_budgets(void)
{
    if (rise_text && !baseline_path) {
        log_error("--rise needs --baseline TRACE to rise over");
        return false;
    }
    if (baseline_path && !parse_rise(rise_text ? rise_text : "0"))
        return false;
    for (int kind = 0; kind < BUDGET_KINDS; kind++)
        if (budgets.bytes[kind] != NO_BUDGET)
            return true;
    log_error("there is no budget to check; give --peak, --held, --growth or --baseline");
    return false;
}

static int check(const struct invocation *invocation)
{
    struct run run;
    if (!run_choose(&run, invocation))
        return STATUS_BAD_INPUT;
    verdicts found = {0};
    struct profile profile = EMPTY_PROFILE;
    int status = budgets_check(&budgets, &run, &profile, &found)
                     ? show(&found, &profile.compared, invocation)
                     : STATUS_BAD_INPUT;
    verdicts_clear(&found);
    profile_clear(&profile);
    run_clear(&run);
    return status;
}

static int run(const struct invocation *invocation)
{
    static struct run baseline;
    if (!settle_budgets())
        return STATUS_BAD_INPUT;
    if (!baseline_path)
        return check(invocation);
    if (!run_choose_from(&baseline, baseline_path, invocation))
        return STATUS_BAD_INPUT;
    budgets.baseline = &baseline;
    int status = check(invocation);
    run_clear(&baseline);
    return status;
}

static const struct flag flags[] = {
    {"peak", 0, ARGUMENT_SIZE, &budgets.bytes[BUDGET_PEAK],
     .help = "most that may be in use: tensors where they are known, and other live blocks"},
    {"held", 0, ARGUMENT_SIZE, &budgets.bytes[BUDGET_HELD],
     .help = "most that may be held from the driver, caches included"},
    {"growth", 0, ARGUMENT_SIZE, &budgets.bytes[BUDGET_GROWTH],
     .help = "most that leaks may add in a step"},
    {"baseline", 0, ARGUMENT_PATH, &baseline_path,
     .help = "an earlier run, whose peak is the budget"},
    {"rise", 0, ARGUMENT_TEXT, &rise_text,
     .help = "how far the peak may rise over the baseline's, as in 5% or 200M; default 0"},
    {"memory", 0, ARGUMENT_WORD, &budgets.memory,
     "which memory the budgets are for; auto is device memory, or host memory in a run without",
     (const char *const[]){"device", "pinned", "managed", "host", "auto", NULL}},
    {0},
};

const struct command check_command = {
    .name = "check",
    .operands = "[TRACE...]",
    .summary = "exit 1 when a budget is broken, for CI",
    .description = "Holds every device of every process to the budgets that are given, and names "
                   "the lines to blame for each that is broken.\n"
                   "Exits 0 if all hold, 1 if one is broken, and 2 if the trace can't tell.",
    .takes = TAKES_TRACES | TAKES_TOP | TAKES_JSON,
    .flags = flags,
    .run = run,
};
