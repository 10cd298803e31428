#include "tools/analysis/compare/budgets.h"

#include <math.h>
#include <stdlib.h>

#include "base/log.h"
#include "tools/analysis/compare/diff.h"
#include "trace/format/format.h"

struct evidence {
    const struct profile *profile;
    struct leaks *leaks; /* by process; NULL unless growth has a budget */
    enum memory_kind memory;
};

static void gather_leaks(struct reading *reading, void *context)
{
    struct evidence *evidence = context;
    struct history *history = history_read(reading);
    evidence->leaks[reading->index] = leaks_find(reading, history);
    history_free(history);
}

static void judge_peak(const struct evidence *evidence, enum level level, struct verdict *verdict)
{
    const struct place_profile *place = profile_highest(evidence->profile, evidence->memory, level);
    if (!place)
        return;
    verdict->found_bytes = place->peak_bytes[level];
    verdict->place = place->place;
    verdict->process = level == LEVEL_HELD ? place->holds_most : place->highest;
    const line_amounts *lines = level == LEVEL_HELD ? &place->at_held_peak : &place->at_peak;
    FOR_EACH (amount, lines)
        *ARRAY_PUSH(&verdict->blamed) = *amount;
}

static void blame_growth(const struct leaks *leaks, const struct account_leaks *account,
                         struct verdict *verdict)
{
    verdict->found_bytes = whole_bytes(account->growth.per_step);
    verdict->place = account->place;
    verdict->process = leaks->outline.process;
    verdict->blamed.count = 0;
    FOR_EACH (leak, &account->lines)
        *ARRAY_PUSH(&verdict->blamed) = (struct line_amount){
            leak->line, whole_bytes(leak->growth.per_step), .count = leak->live.count};
}

/* Nothing in an unmarked trace tells such a cache from blocks that are regrown for ever. */
static const struct cache *first_cache(const struct evidence *evidence, size_t process_count)
{
    for (size_t i = 0; i < process_count; i++)
        FOR_EACH (cache, &evidence->leaks[i].caches)
            if (cache->place.memory == evidence->memory)
                return cache;
    return NULL;
}

static bool judge_growth(const struct evidence *evidence, size_t process_count,
                         struct verdict *verdict)
{
    const struct leaks *unstepped = NULL;
    bool any_judged = false;
    for (const struct leaks *leaks = evidence->leaks; leaks < evidence->leaks + process_count;
         leaks++) {
        any_judged |= leaks->source != TICKS_NONE;
        FOR_EACH (account, &leaks->accounts) {
            if (account->place.memory != evidence->memory || !account->lines.count)
                continue;
            FOR_EACH (leak, &account->lines)
                if (leak->growth.per_step == 0)
                    unstepped = leaks;
            if (!verdict->blamed.count ||
                whole_bytes(account->growth.per_step) > verdict->found_bytes)
                blame_growth(leaks, account, verdict);
        }
    }
    const struct cache *cache = first_cache(evidence, process_count);
    if (!any_judged)
        log_error("the run is too short to check its growth; let it go on for five steps or more");
    else if (unstepped && !is_broken(verdict))
        log_error("%s grows where it has no steps to hold against --growth; mark them with "
                  "mempool.step(), or see `mempool leaks`",
                  unstepped->outline.process->label);
    else if (cache && !is_broken(verdict))
        log_error("%s at %s is one generation's key-value cache or a leak; for --growth to tell, "
                  "run five requests or more and mark each with mempool.step()",
                  format_size(cache->live.bytes).text, cache->line->name);
    return any_judged && ((!unstepped && !cache) || is_broken(verdict));
}

static void blame_rise(const struct place_profile *before, const struct place_profile *after,
                       struct verdict *verdict)
{
    line_changes changes = diff_lines(before, after);
    FOR_EACH (change, &changes)
        if (change_at_peak(change) > 0)
            *ARRAY_PUSH(&verdict->blamed) =
                (struct line_amount){change->after.line, .bytes = change_at_peak(change)};
    free(changes.items);
}

/* The highest device of each run, since CI may not get the same one twice. */
static bool judge_rise(const struct evidence *evidence, const struct budgets *budgets,
                       struct verdict *verdict)
{
    struct profile baseline = EMPTY_PROFILE;
    bool readable = profile_read(&baseline, budgets->baseline, NULL, NULL);
    const struct place_profile *before = profile_highest(&baseline, evidence->memory, LEVEL_USED);
    const struct place_profile *after =
        profile_highest(evidence->profile, evidence->memory, LEVEL_USED);
    if (readable && !before)
        log_error("the baseline uses no %s memory", memory_words[evidence->memory]);
    if (readable && before) {
        uint64_t base_bytes = before->peak_bytes[LEVEL_USED];
        verdict->budget_bytes += (uint64_t)fmin((double)base_bytes * budgets->rise_share, 0x1p62);
        verdict->found_bytes = minus_or_zero(after->peak_bytes[LEVEL_USED], base_bytes);
        blame_rise(before, after, verdict);
    }
    profile_clear(&baseline);
    return readable && before;
}

/* A run that was refused memory stopped short of the peak that it needs. */
static bool ran_its_course(const struct compared_run *compared)
{
    const struct process_stats *failed = compared->ranks.first_to_fail;
    if (failed)
        log_error("%s ran out of memory, so the trace doesn't show what it needs; see `mempool "
                  "peak`",
                  failed->process->label);
    return !failed;
}

static bool judge(struct evidence *evidence, const struct budgets *budgets, const struct run *run,
                  verdicts *verdicts)
{
    const struct profile *profile = evidence->profile;
    bool on_host = !profile_highest(profile, MEMORY_DEVICE, LEVEL_USED) &&
                   profile_highest(profile, MEMORY_HOST, LEVEL_USED);
    evidence->memory = budgets->memory != MEMORY_AUTO ? (enum memory_kind)budgets->memory
                       : on_host                      ? MEMORY_HOST
                                                      : MEMORY_DEVICE;
    const struct place_profile *highest = profile_highest(profile, evidence->memory, LEVEL_USED);
    if (!highest) {
        log_error("the run uses no %s memory, so there is nothing to check; see --memory",
                  memory_words[evidence->memory]);
        return false;
    }
    bool all_answered = true, any_broken = false;
    for (int kind = 0; kind < BUDGET_KINDS; kind++) {
        if (budgets->bytes[kind] == NO_BUDGET)
            continue;
        struct verdict *verdict = ARRAY_PUSH(verdicts);
        *verdict = (struct verdict){kind, budgets->bytes[kind], .place = highest->place,
                                    .process = highest->highest};
        bool answered = true;
        if (kind == BUDGET_GROWTH)
            answered = judge_growth(evidence, run->processes.count, verdict);
        else if (kind == BUDGET_RISE)
            answered = judge_rise(evidence, budgets, verdict);
        else
            judge_peak(evidence, kind == BUDGET_HELD ? LEVEL_HELD : LEVEL_USED, verdict);
        all_answered &= answered;
        any_broken |= answered && is_broken(verdict);
        if (!answered)
            free(verdicts->items[--verdicts->count].blamed.items);
    }
    return any_broken || (all_answered && ran_its_course(&profile->compared));
}

bool budgets_check(const struct budgets *budgets, const struct run *run, struct profile *profile,
                   verdicts *verdicts)
{
    struct evidence evidence = {.profile = profile};
    if (budgets->bytes[BUDGET_GROWTH] != NO_BUDGET)
        evidence.leaks = must_calloc(run->processes.count, sizeof *evidence.leaks);
    bool answered = profile_read(profile, run, evidence.leaks ? gather_leaks : NULL, &evidence) &&
                    judge(&evidence, budgets, run, verdicts);

    for (size_t i = 0; evidence.leaks && i < run->processes.count; i++)
        leaks_clear(&evidence.leaks[i]);
    free(evidence.leaks);
    return answered;
}

void verdicts_clear(verdicts *verdicts)
{
    FOR_EACH (verdict, verdicts)
        free(verdict->blamed.items);
    free(verdicts->items);
}
