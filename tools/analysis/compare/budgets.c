#include "tools/analysis/compare/budgets.h"

#include <math.h>
#include <stdlib.h>

#include "tools/analysis/compare/diff.h"
#include "tools/analysis/compare/growth_budget.h"
#include "trace/format/format.h"

#define GPU_MEMORY (MEMORY_BIT(MEMORY_DEVICE) | MEMORY_BIT(MEMORY_MANAGED))

/* What the budgets are judged from, besides the run's profile. */
struct budget_inputs {
    struct leaks *leaks;     /* by process; NULL unless growth has a budget */
    struct profile baseline; /* empty unless the rise has one */
};

static void gather_leaks(struct reading *reading, void *leaks)
{
    struct history *history = history_read(reading);
    ((struct leaks *)leaks)[reading->index] = leaks_find(reading, history, false);
    history_free(history);
}

static memory_set memories_used(const struct profile *profile, enum level level)
{
    memory_set used = 0;
    FOR_EACH (place, &profile->places)
        if (place->peak_bytes[level])
            used |= MEMORY_BIT(place->place.memory);
    return used;
}

static memory_set memories_to_judge(int wanted, enum budget_kind kind, memory_set used)
{
    if (wanted != MEMORY_AUTO)
        return used & MEMORY_BIT(wanted);
    return kind != BUDGET_GROWTH && (used & GPU_MEMORY) ? used & GPU_MEMORY : used;
}

static void judge_peak(struct budget_result *result, const struct profile *profile,
                       enum level level)
{
    const struct place_profile *place = profile_highest(profile, result->judged, level);
    result->found_bytes = place->peak_bytes[level];
    result->place = place->place;
    result->process = level == LEVEL_HELD ? place->holds_most : place->highest;
    const line_amounts *lines = level == LEVEL_HELD ? &place->at_held_peak : &place->at_peak;
    FOR_EACH (amount, lines)
        *ARRAY_PUSH(&result->blamed) = *amount;
}

/* Without NVML's figure, the trace can miss any amount that the process takes. */
static void judge_process(struct check *check, uint64_t budget_bytes)
{
    const struct place_profile *place =
        profile_highest(&check->profile, MEMORY_BIT(MEMORY_DEVICE), LEVEL_PROCESS);
    if (!place) {
        doubt_add(&check->doubts, DOUBT_UNANSWERABLE,
                  "the run uses no device, which --process is for");
        return;
    }
    struct budget_result *result = ARRAY_PUSH(&check->results);
    *result = (struct budget_result){BUDGET_PROCESS, MEMORY_BIT(MEMORY_DEVICE),
                                     budget_bytes,   place->peak_bytes[LEVEL_PROCESS],
                                     place->place,   .process = place->largest};
    FOR_EACH (amount, &place->process_peak.lines)
        *ARRAY_PUSH(&result->blamed) = *amount;
    FOR_EACH (process, &check->profile.compared.stats.processes)
        FOR_EACH (account, &process->accounts)
            if (account->memory == MEMORY_DEVICE && !account->end_breakdown.has_driver_figure)
                doubt_add(&check->doubts,
                          process->process->is_snapshot ? DOUBT_UNANSWERABLE : DOUBT_INCOMPLETE,
                          "the driver gave no figure for %s on %s, so only what was traced counts",
                          process->process->label, account->title.text);
}

static void blame_rise(struct budget_result *result, const struct place_profile *before,
                       const struct place_profile *after)
{
    result->place = after->place;
    result->process = after->highest;
    result->blamed.count = 0;
    line_changes changes = diff_lines(before, after);
    FOR_EACH (change, &changes)
        if (change_at_peak(change) > 0)
            *ARRAY_PUSH(&result->blamed) =
                (struct line_amount){change->after.line, .bytes = change_at_peak(change)};
    free(changes.items);
}

/* For each kind of memory, compares the highest device of each run, since CI may not get the same
 * device twice. A kind that the baseline lacks rises from 0. */
static bool judge_rise(struct budget_result *result, const struct budgets *budgets,
                       const struct profile *baseline, struct check *check)
{
    static const struct place_profile unused;
    if (!(memories_used(baseline, LEVEL_USED) & result->judged)) {
        doubt_add(&check->doubts, DOUBT_UNANSWERABLE, "the baseline uses no %s memory",
                  memory_words[result->place.memory]);
        return false;
    }
    double worst_excess = -INFINITY;
    for (int memory = 0; memory < MEMORY_KINDS; memory++) {
        if (!(result->judged & MEMORY_BIT(memory)))
            continue;
        const struct place_profile *after =
            profile_highest(&check->profile, MEMORY_BIT(memory), LEVEL_USED);
        const struct place_profile *before =
            profile_highest(baseline, MEMORY_BIT(memory), LEVEL_USED);
        before = before ? before : &unused;
        uint64_t base_bytes = before->peak_bytes[LEVEL_USED];
        uint64_t allowed_bytes = budgets->bytes[BUDGET_RISE] +
                                 (uint64_t)fmin((double)base_bytes * budgets->rise_share, 0x1p62);
        uint64_t rise_bytes = minus_or_zero(after->peak_bytes[LEVEL_USED], base_bytes);
        if ((double)rise_bytes - (double)allowed_bytes <= worst_excess)
            continue;
        worst_excess = (double)rise_bytes - (double)allowed_bytes;
        result->budget_bytes = allowed_bytes;
        result->found_bytes = rise_bytes;
        blame_rise(result, before, after);
    }
    return true;
}

static void judge(struct check *check, enum budget_kind kind, const struct budgets *budgets,
                  const struct budget_inputs *evidence)
{
    if (kind == BUDGET_PROCESS) {
        judge_process(check, budgets->bytes[kind]);
        return;
    }
    /* A process with no blocks at all may still grow, in streams or graphs. */
    memory_set growable = kind == BUDGET_GROWTH ? memories_used(&check->profile, LEVEL_PROCESS) : 0;
    memory_set judged = memories_to_judge(budgets->memory, kind, check->used | growable);
    if (kind == BUDGET_HELD) /* memory from malloc is not held from the driver */
        judged &= ~MEMORY_BIT(MEMORY_HOST);
    if (!judged) {
        doubt_add(&check->doubts, DOUBT_UNANSWERABLE,
                  "the run uses no %s memory that the budget applies to; see --memory",
                  memory_words[budgets->memory == MEMORY_AUTO ? MEMORY_DEVICE : budgets->memory]);
        return;
    }
    const struct place_profile *highest = profile_highest(&check->profile, judged, LEVEL_USED);
    struct budget_result result = {kind, judged, budgets->bytes[kind], .place = highest->place,
                                   .process = highest->highest};
    bool answered = true;
    if (kind == BUDGET_GROWTH)
        answered = growth_budget_judge(&result, &check->profile.compared.stats, evidence->leaks,
                                       &check->doubts);
    else if (kind == BUDGET_RISE)
        answered = judge_rise(&result, budgets, &evidence->baseline, check);
    else
        judge_peak(&result, &check->profile, kind == BUDGET_HELD ? LEVEL_HELD : LEVEL_USED);
    if (answered)
        *ARRAY_PUSH(&check->results) = result;
    else
        free(result.blamed.items);
}

bool budgets_check(struct check *check, const struct budgets *budgets, const struct run *run)
{
    *check = (struct check){.profile = EMPTY_PROFILE};
    struct budget_inputs evidence = {.baseline = EMPTY_PROFILE};
    if (budgets->bytes[BUDGET_GROWTH] != NO_BUDGET)
        evidence.leaks = must_calloc(run->processes.count, sizeof *evidence.leaks);
    bool readable =
        profile_read(&check->profile, run, evidence.leaks ? gather_leaks : NULL, evidence.leaks) &&
        (!budgets->baseline || profile_read(&evidence.baseline, budgets->baseline, NULL, NULL));
    if (readable) {
        check->used = memories_used(&check->profile, LEVEL_USED);
        doubts_about_run(&check->doubts, &check->profile.compared.stats);
        for (int kind = 0; kind < BUDGET_KINDS; kind++)
            if (budgets->bytes[kind] != NO_BUDGET)
                judge(check, kind, budgets, &evidence);
    }
    for (size_t i = 0; evidence.leaks && i < run->processes.count; i++)
        leaks_clear(&evidence.leaks[i]);
    free(evidence.leaks);
    profile_clear(&evidence.baseline);
    return readable;
}

void check_clear(struct check *check)
{
    FOR_EACH (result, &check->results)
        free(result->blamed.items);
    free(check->results.items);
    doubts_clear(&check->doubts);
    profile_clear(&check->profile);
}
