#include "tools/analysis/compare/growth_budget.h"

#include <stdlib.h>

/* A budget of 0 needs no unit, so growth outside steps breaks it too. */
static void blame_growth(const struct leaks *leaks, const struct account_leaks *account,
                         struct budget_result *result)
{
    bool per_minute = account->growth.per_step == 0;
    double rate = per_minute ? account->growth.per_second * 60 : account->growth.per_step;
    uint64_t bytes = max_u64(1, whole_bytes(rate));
    if ((per_minute && result->budget_bytes) ||
        (result->blamed.count &&
         (per_minute == result->per_minute ? bytes <= result->found_bytes : per_minute)))
        return;
    result->found_bytes = bytes;
    result->per_minute = per_minute;
    result->place = account->place;
    result->process = leaks->outline.process;
    result->blamed.count = 0;
    FOR_EACH (leak, &account->lines)
        if (per_minute || leak->growth.per_step > 0)
            *ARRAY_PUSH(&result->blamed) = (struct line_amount){
                leak->line,
                whole_bytes(per_minute ? leak->growth.per_second * 60 : leak->growth.per_step),
                .count = leak->live.count, .what = leak_what(leak)};
}

/* False if the process can't be held to the budget. */
static bool judge_process(struct budget_result *result, const struct leaks *leaks,
                          doubt_list *doubts)
{
    bool lacks_steps = false;
    FOR_EACH (account, &leaks->accounts) {
        if (!(result->judged & MEMORY_BIT(account->place.memory)) || !account->lines.count)
            continue;
        FOR_EACH (leak, &account->lines)
            lacks_steps |= leak->growth.per_step == 0 && result->budget_bytes;
        blame_growth(leaks, account, result);
    }
    char *undecided = leaks_undecided_reason(leaks, result->judged);
    const char *reason = undecided;
    if (leaks->blind_spots[BLIND_ONLY_BLOCKS] && result->judged & MEMORY_BIT(MEMORY_DEVICE))
        reason = blind_spot_texts[BLIND_ONLY_BLOCKS].reason;
    if (lacks_steps)
        reason = "it grows where it has no steps to hold against the budget; mark them with "
                 "mempool.step(), or see `mempool leaks`";
    if (reason)
        doubt_add(doubts, DOUBT_UNANSWERABLE, "how %s grows is unknown, since %s",
                  leaks->outline.process->label, reason);
    bool answered = !reason;
    free(undecided);
    return answered;
}

static bool uses_any(const struct process_stats *process, memory_set memories, bool or_driver)
{
    FOR_EACH (account, &process->accounts)
        if ((account->used_bytes || (or_driver && account->process_peak.breakdown.total_bytes)) &&
            (memories & MEMORY_BIT(account->memory)))
            return true;
    return false;
}

/* BLIND_NOT_WHOLE holds for every budget, so it is left to doubts_about_run. */
bool growth_budget_judge(struct budget_result *result, const struct run_stats *stats,
                         const struct leaks *leaks, doubt_list *doubts)
{
    bool any_judged = false, all_answered = true;
    for (size_t i = 0; i < stats->processes.count; i++) {
        const struct process_stats *process = &stats->processes.items[i];
        all_answered &= judge_process(result, &leaks[i], doubts);
        any_judged |=
            uses_any(process, result->judged, true) && !leaks[i].blind_spots[BLIND_TOO_SHORT];
        if (!uses_any(process, result->judged, false))
            continue;
        for (int spot = BLIND_TOO_SHORT; spot <= BLIND_LONG_GAP; spot++)
            if (leaks[i].blind_spots[spot] && leaks[i].verdict != VERDICT_GROWS)
                doubt_add(doubts, DOUBT_INCOMPLETE, "how %s grows is unknown, since %s",
                          process->process->label, blind_spot_texts[spot].reason);
    }
    if (!any_judged && !is_broken(result))
        doubt_add(doubts, DOUBT_UNANSWERABLE, "no process ran long enough to show growth");
    return is_broken(result) || (any_judged && all_answered);
}
