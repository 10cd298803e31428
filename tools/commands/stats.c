/* mempool stats: totals, who owns what, and which lines lose time. */
#include <stdio.h>

#include "tools/analysis/history/by_line.h"
#include "tools/command.h"
#include "tools/views/json.h"
#include "tools/views/mechanisms.h"
#include "tools/views/model/categories.h"
#include "tools/views/present.h"
#include "tools/views/process_peak.h"
#include "tools/views/source_text.h"
#include "tools/views/text.h"

static void print_peaks(const struct process_stats *process)
{
    FOR_EACH (account, &process->accounts) {
        if (account->memory != MEMORY_DEVICE && account != main_account(process))
            continue;
        printf("Peak of %s: %s in use", account->title.text, format_size(account->used_bytes).text);
        if (has_held_level(account))
            printf(", %s held", format_size(account->peak_bytes[LEVEL_HELD]).text);
        if (account->peak_bytes[LEVEL_DRIVER])
            printf(", %s in all", format_size(account->peak_bytes[LEVEL_PROCESS]).text);
        if (account->limit_bytes)
            printf(", of a limit of %s", format_size(account->limit_bytes).text);
        else if (account->capacity_bytes)
            printf(", of %s", format_size(account->capacity_bytes).text);
        text_print("%s%s", *account->gpu_name ? " on " : "", account->gpu_name);
        print_categories(&account->categories, &account->categories.at_peak);
    }
}

static void add_level(struct table *table, const struct account_stats *account, enum level level)
{
    const struct tally *tally = &account->tallies[level];
    table_text(table, "%s", account->title.text);
    table_text(table, "%s", level_titles[level]);
    table_count(table, tally->allocs);
    table_size(table, tally->min_bytes);
    table_size(table, tally->sum_bytes / tally->allocs);
    table_size(table, tally->max_bytes);
    table_size(table, account->peak_bytes[level]);
    table_size(table, account->end_bytes[level]);
    table_text(table, "%s",
               level == LEVEL_LIVE && has_held_level(account)
                   ? format_percent(account->hits, tally->allocs).text
                   : "");
}

static void print_totals(const struct process_stats *process)
{
    struct table *table = table_new("memory", "level", ">count", ">min", ">mean", ">max", ">peak",
                                    ">at end", ">hits", NULL);
    FOR_EACH (account, &process->accounts)
        for (int level = LEVEL_TENSOR; level >= LEVEL_HELD; level--)
            if (account->tallies[level].allocs)
                add_level(table, account, level);
    putchar('\n');
    table_print(table);
}

static void print_process(const struct process_stats *process)
{
    print_process_heading(process);
    print_peaks(process);
    if (main_account(process))
        print_totals(process);
    else
        puts("Nothing was allocated.");
    FOR_EACH (account, &process->accounts) {
        if (account->breakdown.total_bytes == 0 || !is_worth_detail(process, account))
            continue;
        putchar('\n');
        text_print("Who had %s at its peak, %s:", account->title.text,
                   phrase_when(account->peak.t_ns, account->peak.step).text);
        print_breakdown(&account->breakdown, account->memory);
    }
    print_process_peaks(process, 0);
}

static void print_times(const struct run_stats *stats, uint64_t top)
{
    uint64_t total_ns = 0;
    FOR_EACH (time, &stats->times)
        total_ns += time->dur_ns;
    printf("\nTime lost in allocating, freeing and waiting, %s in all%s:\n",
           format_duration(total_ns).text, stats->processes.count > 1 ? " processes" : "");

    struct table *table = table_new(">time", ">waiting", ">calls", "line", NULL);
    for (size_t i = 0; i < min_u64(stats->times.count, top); i++) {
        const struct line_time *time = &stats->times.items[i];
        table_duration(table, time->dur_ns);
        table_duration(table, time->wait_ns);
        table_count(table, time->calls);
        table_text(table, "%s", time->line->name);
        if (i < SOURCES_SHOWN)
            table_source(table, time->line);
    }
    table_print(table);
}

static uint64_t flushes_of(const struct process_stats *process)
{
    uint64_t flushes = 0;
    FOR_EACH (account, &process->accounts)
        flushes += account->flushes;
    return flushes;
}

static bool has_notes(const struct process_stats *process)
{
    return process->failures || flushes_of(process) || process->gaps.count ||
           process->end.audited || process->missed.count;
}

static void print_notes(const struct process_stats *process)
{
    const char *label = process->process->label;
    uint64_t flushes = flushes_of(process);
    if (ran_out_of_memory(process))
        text_print("%s ran out of memory; `mempool peak` says why.", label);
    else if (process->failures)
        text_print("%s had %s failed request%s and went on; see `mempool peak --at failure`.",
                   label, format_count(process->failures).text, plural(process->failures));
    if (flushes)
        text_print(
            "%s had %s flush-and-retry cycle%s: the framework was refused memory, waited for "
            "the device and emptied its cache.",
            label, format_count(flushes).text, plural(flushes));
    if (process->missed.count)
        text_print("Audit of %s: CUPTI saw %s allocation%s, %s in all, that the trace lacks.",
                   label, format_count(process->missed.count).text, plural(process->missed.count),
                   format_size(process->missed.bytes).text);
    else if (process->end.audited)
        text_print("Audit of %s: the trace has all %s allocations that CUPTI saw.", label,
                   format_count(process->end.audited).text);
    print_gaps(process->process, process->gaps.items, process->gaps.count);
}

static void print_all_notes(const struct run_stats *stats, uint64_t top)
{
    uint64_t noted = 0;
    FOR_EACH (process, &stats->processes) {
        if (!has_notes(process))
            continue;
        if (noted++ == 0)
            putchar('\n');
        if (noted <= top)
            print_notes(process);
    }
    if (noted > top)
        text_print("%s more processes have such notes; --top 0 shows all.",
                   format_count(noted - top).text);
}

static int show_stats(const struct run_stats *stats, const struct ranks *ranks,
                      const struct invocation *invocation)
{
    if (invocation->json) {
        json_print(stats_json(stats, ranks, invocation->top));
        return STATUS_OK;
    }
    const struct process_stats *focus = ranks_focus(ranks, stats);
    if (stats->processes.count > 1) {
        print_ranks(stats, ranks, invocation->top);
        putchar('\n');
        print_focus(focus, focus == ranks->first_to_fail);
    }
    print_process(focus);
    print_mechanisms(&focus->mechanisms, false);
    if (stats->times.count)
        print_times(stats, invocation->top);
    print_all_notes(stats, invocation->top);
    return STATUS_OK;
}

static int run(const struct invocation *invocation)
{
    return present_stats(invocation, 0, NULL, show_stats);
}

const struct command stats_command = {
    .name = "stats",
    .operands = "[TRACE...]",
    .summary = "totals, hit rate, who owns what, and which lines lose time",
    .description =
        "Gives count, min, mean, max and peak for each device and kind of memory, at three levels: "
        "tensors, the blocks that the program asked for (live), and what the driver gave (held). "
        "Then says who had each device at its peak, and ranks lines by the time that they lose in "
        "allocating, freeing and waiting.\n"
        "Of several processes it compares the ranks, and shows the highest in full.",
    .takes = TAKES_TRACES | TAKES_TOP | TAKES_JSON,
    .run = run,
};
