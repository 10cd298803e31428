#include "tools/analysis/compare/growth_budget.h"

static void blame_growth(const struct leaks *leaks, const struct account_leaks *account,
                         struct budget_result *result)
{
    result->found_bytes = whole_bytes(account->growth.per_step);
    result->place = account->place;
    result->process = leaks->outline.process;
    result->blamed.count = 0;
    FOR_EACH (leak, &account->lines)
        *ARRAY_PUSH(&result->blamed) = (struct line_amount){
            leak->line, whole_bytes(leak->growth.per_step), .count = leak->live.count};
}

/* False if something grows at a rate that can't be put per step. */
static bool judge_process(struct budget_result *result, const struct leaks *leaks,
                          doubt_list *doubts)
{
    bool lacks_steps = false;
    FOR_EACH (account, &leaks->accounts) {
        if (!(result->judged & MEMORY_BIT(account->place.memory)) || !account->lines.count)
            continue;
        FOR_EACH (leak, &account->lines)
            lacks_steps |= leak->growth.per_step == 0;
        if (!result->blamed.count || whole_bytes(account->growth.per_step) > result->found_bytes)
            blame_growth(leaks, account, result);
    }
    if (lacks_steps) {
        doubt_add(doubts, DOUBT_UNANSWERABLE,
                  "%s grows where it has no steps to hold against --growth; mark them with "
                  "mempool.step(), or see `mempool leaks`",
                  leaks->outline.process->label);
        return false;
    }
    FOR_EACH (cache, &leaks->caches) {
        if (!(result->judged & MEMORY_BIT(cache->place.memory)))
            continue;
        doubt_add(doubts, DOUBT_UNANSWERABLE,
                  "%s at %s is one generation's key-value cache or a leak; for --growth to tell, "
                  "run five requests or more and mark each with mempool.step()",
                  format_size(cache->live.bytes).text, cache->line->name);
        return false;
    }
    return true;
}

static bool uses_any(const struct process_stats *process, memory_set memories)
{
    FOR_EACH (account, &process->accounts)
        if (account->used_bytes && (memories & MEMORY_BIT(account->memory)))
            return true;
    return false;
}

bool growth_budget_judge(struct budget_result *result, const struct run_stats *stats,
                         const struct leaks *leaks, doubt_list *doubts)
{
    bool any_judged = false, all_answered = true;
    for (size_t i = 0; i < stats->processes.count; i++) {
        const struct process_stats *process = &stats->processes.items[i];
        if (leaks[i].source != TICKS_NONE) {
            any_judged |= uses_any(process, result->judged);
            all_answered &= judge_process(result, &leaks[i], doubts);
        } else if (uses_any(process, result->judged)) {
            doubt_add(doubts, DOUBT_INCOMPLETE,
                      "%s is too short to check its growth, which takes five steps or more",
                      process->process->label);
        }
    }
    if (!any_judged)
        doubt_add(doubts, DOUBT_UNANSWERABLE, "no process ran long enough to show growth");
    return any_judged && (all_answered || is_broken(result));
}
