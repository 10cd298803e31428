#include "tools/analysis/stats.h"

#include <stdlib.h>

#include "tools/analysis/live_at.h"

void stats_begin(struct run_stats *stats, const struct run *run)
{
    *stats = (struct run_stats){.run = run};
    FOR_EACH (process, &run->processes)
        ARRAY_PUSH(&stats->processes)->process = process;
}

static void add_account(struct device_totals *totals, const struct account_stats *account)
{
    totals->allocs += account->tallies[LEVEL_LIVE].allocs;
    totals->hits += account->hits;
    totals->tensors += account->tallies[LEVEL_TENSOR].allocs;
    totals->driver_allocs += account->tallies[LEVEL_HELD].allocs;
    totals->driver_bytes += account->tallies[LEVEL_HELD].sum_bytes;
    totals->flushes += account->flushes;
    for (enum level level = 0; level < LEVELS; level++)
        totals->peak_bytes[level] = max_u64(totals->peak_bytes[level], account->peak_bytes[level]);
}

void stats_combine(struct run_stats *stats)
{
    FOR_EACH (process, &stats->processes) {
        stats->length_ns =
            max_u64(stats->length_ns, process->process->offset_ns + process->length_ns);
        stats->totals.failures += process->failures;
        FOR_EACH (account, &process->accounts)
            if (account->memory == MEMORY_DEVICE)
                add_account(&stats->totals, account);
        FOR_EACH (time, &process->times)
            *ARRAY_PUSH(&stats->times) = *time;
    }
    line_times_rank(&stats->times);
}

struct stats_pass {
    struct run_stats *stats;
    analysis_fn *other; /* or NULL */
    void *context;
};

static void observe(void *stats, const struct reading *reading, enum item_kind kind,
                    const struct item *item)
{
    stats_observe(stats, reading, kind, item);
}

static void analyse_process(struct reading *reading, void *context)
{
    const struct stats_pass *pass = context;
    stats_prepare(reading);
    reading->observe = observe;
    reading->observer = pass->stats;
    if (pass->other)
        pass->other(reading, pass->context);
    reading_finish(reading);
    stats_conclude(pass->stats, reading);
}

static bool run_pass(struct stats_pass *pass)
{
    if (!run_analyse(pass->stats->run, analyse_process, pass))
        return false;
    stats_combine(pass->stats);
    return true;
}

bool stats_compute(struct run_stats *stats, const struct run *run, uint64_t stack_count)
{
    stats_begin(stats, run);
    stats->stack_count = stack_count;
    return run_pass(&(struct stats_pass){.stats = stats});
}

struct chosen_time {
    struct run_stats *stats;
    uint64_t t_ns;
};

static void replace_peaks(struct reading *reading, void *context)
{
    const struct chosen_time *chosen = context;
    struct live_at at = {.wanted_ns = chosen->t_ns};
    struct item item;
    for (enum item_kind kind; (kind = reading_next(reading, &item)) > ITEM_END;)
        live_at_observe(&at, reading->trace.ledger, kind, &item);
    lines_choose(reading); /* these two go by the true peaks */
    categories_finish(reading->categories, &reading->trace);
    live_at_conclude(&at, &reading->trace);
    categories_replace_peaks(reading->categories, reading->trace.ledger, at.shown_ns);
    chosen->stats->processes.items[reading->index].shown_ns = at.shown_ns;
}

bool stats_compute_at(struct run_stats *stats, const struct run *run, uint64_t stack_count,
                      uint64_t t_ns)
{
    stats_begin(stats, run);
    stats->stack_count = stack_count;
    return run_pass(&(struct stats_pass){stats, replace_peaks, &(struct chosen_time){stats, t_ns}});
}

bool stats_compute_beside(struct run_stats *stats, const struct run *run, analysis_fn *analyse,
                          void *context)
{
    stats_begin(stats, run);
    return run_pass(&(struct stats_pass){stats, analyse, context});
}

static void clear_stacks(stack_list *stacks)
{
    FOR_EACH (frames, stacks)
        free(frames->items);
    free(stacks->items);
}

static void clear_process(struct process_stats *process)
{
    FOR_EACH (account, &process->accounts) {
        free(account->uuid);
        free(account->gpu_name);
        free(account->lines.items);
        free(account->parts.items);
        free(account->process_peak.lines.items);
        free(account->library_lines.items);
        free(account->scopes.items);
        free(account->nodes.items);
        free(account->modules.items);
        clear_stacks(&account->stacks);
    }
    oom_report_clear(&process->failure.report);
    free(process->failure.lines.items);
    free(process->failure.library_lines.items);
    free(process->failure.nodes.items);
    free(process->failure.modules.items);
    free(process->failure.pinning.items);
    free(process->failure.parts.items);
    free(process->failure.blamed.items);
    clear_stacks(&process->failure.stacks);
    free(process->accounts.items);
    free(process->gaps.items);
    free(process->times.items);
    free(process->mechanisms.items);
    free(process->holders);
}

void stats_clear(struct run_stats *stats)
{
    FOR_EACH (process, &stats->processes)
        clear_process(process);
    free(stats->processes.items);
    free(stats->times.items);
}

const struct account_stats *main_account(const struct process_stats *process)
{
    const struct account_stats *best = NULL;
    FOR_EACH (account, &process->accounts) {
        if (best && best->memory == MEMORY_DEVICE && account->memory != MEMORY_DEVICE)
            break;
        if (account->used_bytes > (best ? best->used_bytes : 0))
            best = account;
    }
    return best;
}

bool ran_out_of_memory(const struct process_stats *process)
{
    return oom_ended_program(&process->failure.report, process->ended ? &process->end : NULL,
                             process->length_ns);
}
