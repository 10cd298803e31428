/* A run of several processes in words and tables. */
#include <stdio.h>

#include "tools/views/text.h"
#include "trace/format/format.h"

static void print_rest(size_t count, uint64_t top)
{
    if (count > top)
        text_print("  (%s more; --top 0 shows all)", format_count(count - top).text);
}

static void print_groups(const struct ranks *ranks)
{
    struct table *table = table_new("role", ">processes", "memory", ">lowest peak", ">median",
                                    ">highest", "outlier", NULL);
    FOR_EACH (group, &ranks->groups) {
        if (!group->typical)
            continue;
        table_text(table, "%s", *group->role ? group->role : "-");
        table_count(table, group->process_count);
        table_text(table, "%s", memory_words[group->typical->account->memory]);
        table_size(table, group->members.items[0].account->used_bytes);
        table_size(table, group->typical->account->used_bytes);
        table_size(table, group->members.items[group->members.count - 1].account->used_bytes);
        table_text(table, "%s", group->outlier ? group->outlier->process->process->label : "none");
    }
    table_print(table);
}

static void print_highest(const user_list *by_peak, uint64_t top)
{
    struct table *table = table_new(">in use", ">held", ">at", "memory", "process", "host", NULL);
    for (size_t i = 0; i < min_u64(by_peak->count, top); i++) {
        const struct process *process = by_peak->items[i].process->process;
        const struct account_stats *account = by_peak->items[i].account;
        table_size(table, account->used_bytes);
        table_text(table, "%s",
                   has_held_level(account) ? format_size(account->peak_bytes[LEVEL_HELD]).text
                                           : "-");
        table_duration(table, process->offset_ns + account->peak.t_ns);
        table_text(table, "%s", account->title.text);
        table_text(table, "%s", process->label);
        table_text(table, "%s", process->info->host);
    }
    puts("\nHighest peaks, on the run's clock:");
    table_print(table);
    print_rest(by_peak->count, top);
}

static void print_outlier(const struct role_group *group, uint64_t top)
{
    const char *outlier = group->outlier->process->process->label;
    const char *typical = group->typical->process->process->label;
    putchar('\n');
    text_print("The outlier is %s, at %s; the median is %s, at %s:", outlier,
               format_size(group->outlier->account->used_bytes).text, typical,
               format_size(group->typical->account->used_bytes).text);
    struct table *table = table_new(">difference", ">outlier", ">median", "line", NULL);
    for (size_t i = 0; i < min_u64(group->differences.count, top); i++) {
        const struct line_difference *line = &group->differences.items[i];
        table_text(table, "%s",
                   format_size_change((int64_t)(line->outlier_bytes - line->typical_bytes)).text);
        table_size(table, line->outlier_bytes);
        table_size(table, line->typical_bytes);
        table_text(table, "%s", line->line->name);
    }
    table_print(table);
}

void print_outliers(const struct ranks *ranks, uint64_t top)
{
    FOR_EACH (group, &ranks->groups)
        if (group->outlier)
            print_outlier(group, top);
}

static void print_shared_gpus(const struct ranks *ranks, uint64_t top)
{
    struct table *table = table_new(">together", ">of", ">processes", "host", "GPU", NULL);
    for (size_t i = 0; i < min_u64(ranks->shared_gpus.count, top); i++) {
        const struct shared_gpu *gpu = &ranks->shared_gpus.items[i];
        table_size(table, gpu->peak_bytes);
        table_size(table, gpu->users.items->account->capacity_bytes);
        table_count(table, gpu->users.count);
        table_text(table, "%s", gpu->users.items->process->process->info->host);
        table_text(table, "%s", gpu->users.items->account->uuid);
    }
    puts("\nGPUs that processes share, with the peak of their sum (held, contexts and modules):");
    table_print(table);
    print_rest(ranks->shared_gpus.count, top);
}

static void print_strays(const struct ranks *ranks, uint64_t top)
{
    struct table *table = table_new(">takes", "process", "on the GPU of", "made at", NULL);
    for (size_t i = 0; i < min_u64(ranks->strays.count, top); i++) {
        const struct stray_context *context = &ranks->strays.items[i];
        table_size(table, footprint_peak(&context->stray.account->footprint));
        table_text(table, "%s", context->stray.process->process->label);
        table_text(table, "%s", context->resident->process->label);
        table_text(table, "%s", context->stray.account->context_line->name);
    }
    puts("\nStray contexts; choose the device before the line that made them:");
    table_print(table);
    print_rest(ranks->strays.count, top);
}

void print_ranks(const struct run_stats *stats, const struct ranks *ranks, uint64_t top)
{
    text_print("A run of %s processes, %s long.", format_count(stats->processes.count).text,
               format_duration(stats->length_ns).text);
    if (ranks->by_peak.count) {
        putchar('\n');
        print_groups(ranks);
        print_highest(&ranks->by_peak, top);
    }
    print_outliers(ranks, top);
    if (ranks->shared_gpus.count)
        print_shared_gpus(ranks, top);
    if (ranks->strays.count)
        print_strays(ranks, top);
}

void print_roles(const struct compared_run *compared, const char *heading, uint64_t top)
{
    if (compared->ranks.by_peak.count < 2)
        return;
    printf("\n%s\n", heading);
    print_groups(&compared->ranks);
    print_outliers(&compared->ranks, top);
}

void print_focus(const struct process_stats *focus, bool for_its_failure)
{
    text_print("%s %s, and is shown in full; --rank or --pid picks another.", focus->process->label,
               for_its_failure ? "ran out of memory" : "has the highest peak");
}
