/* The stats of one process, gathered as its trace is read. stats.c puts a run's together. */
#include <stdlib.h>
#include <string.h>

#include "tools/analysis/groups/groupings.h"
#include "tools/analysis/history/by_line.h"
#include "tools/analysis/stats.h"

/* Until the trace is concluded, the accounts are in the ledger's order. */
static struct account_stats *stats_of(struct process_stats *process, const struct account *account)
{
    while (process->accounts.count <= account->index)
        ARRAY_PUSH(&process->accounts);
    return &process->accounts.items[account->index];
}

static void note_footprint(struct process_stats *process, const struct account *account,
                           uint64_t t_ns)
{
    footprint_note(&stats_of(process, account)->footprint, process->process->offset_ns + t_ns,
                   account->bytes[LEVEL_PROCESS]);
}

/* A framework that is refused flushes its cache and asks again, and may be refused again. */
static void note_refusal(struct account_stats *stats, const struct account *account,
                         const struct event *failure)
{
    bool has_tensors = account_main_level(account) == LEVEL_USED;
    uint64_t request = account->tallies[has_tensors ? LEVEL_TENSOR : LEVEL_LIVE].allocs + 1;
    if (failure->flags & FLAG_TENSOR) {
        stats->refused_at = 0;
    } else if (failure->flags & FLAG_FRAMEWORK) {
        stats->repeated_refusals += stats->refused_at == request;
        stats->refused_at = request;
    }
}

void stats_prepare(struct reading *reading)
{
    reading->grouping = grouping_chosen();
    reading->categories = categories_new();
    reading->labels = label_groups_new();
}

void stats_observe(struct run_stats *stats, const struct reading *reading, enum item_kind kind,
                   const struct item *item)
{
    struct process_stats *process = &stats->processes.items[reading->index];
    const struct ledger *ledger = reading->trace.ledger;
    categories_observe(reading->categories, &reading->trace, kind, item);
    if (ledger->part_count || reading->grouping)
        label_groups_observe(reading->labels, &reading->trace, kind, item);
    last_failure_observe(&process->last_failure, &reading->trace, kind, item);
    if (kind == ITEM_SUMMARY) {
        mechanisms_forget_blocks(&process->mechanism_watch);
        for (uint32_t i = 0; i < ledger->account_count; i++)
            note_footprint(process, ledger->accounts[i], ledger->t_ns);
        return;
    }
    mechanisms_observe(&process->mechanism_watch, &reading->trace, item);
    const struct account *account = item->change.account;
    if (!account || (item->change.sign && item->change.level != LEVEL_HELD))
        return;
    note_footprint(process, account, item->event.t_ns);
    if (item->event.kind == EVENT_OOM)
        note_refusal(stats_of(process, account), account, &item->event);
}

static void conclude_identity(struct account_stats *stats, const struct catalog *catalog,
                              const struct account *account)
{
    const struct device_info *device = catalog_device(catalog, account->device);
    stats->device = account->device;
    stats->memory = account->memory;
    stats->title = place_of(account).title;
    stats->uuid = must_strdup(device->uuid);
    stats->gpu_name = must_strdup(device->name);
    if (account->memory != MEMORY_DEVICE)
        return;
    uint64_t limit_bytes = catalog->process->limit_bytes;
    stats->capacity_bytes = device->total_bytes;
    stats->limit_bytes =
        !device->total_bytes || limit_bytes < device->total_bytes ? limit_bytes : 0;
}

static void conclude_totals(struct account_stats *stats, const struct account *account)
{
    memcpy(stats->tallies, account->tallies, sizeof stats->tallies);
    memcpy(stats->end_bytes, account->bytes, sizeof stats->end_bytes);
    for (enum level level = 0; level < LEVELS; level++)
        stats->peak_bytes[level] = account_peak(account, level);

    /* A trace need not mark its hits: they are then the allocations that the driver didn't see. */
    const struct tally *live = &account->tallies[LEVEL_LIVE], *held = &account->tallies[LEVEL_HELD];
    stats->hits =
        live->hits || !held->allocs ? live->hits : minus_or_zero(live->allocs, held->allocs);
    stats->flushes = minus_or_zero(account->retries, stats->repeated_refusals);
}

static stack_list stacks_of(struct reading *reading, const line_amounts *lines, uint64_t most)
{
    stack_list stacks = {0};
    for (size_t i = 0; i < min_u64(lines->count, most); i++)
        *ARRAY_PUSH(&stacks) = frames_of(reading, lines->items[i].stack, true);
    return stacks;
}

static void conclude_peak(struct account_stats *stats, struct reading *reading,
                          const struct account *account)
{
    const struct ledger *ledger = reading->trace.ledger;
    enum level level = account_main_level(account);
    stats->used_bytes = account_peak(account, level);
    stats->categories = *categories_of_account(reading->categories, account->index);
    stats->lines = lines_at_peak(reading, account, level);
    stats->parts = parts_at_peak(reading, account, level);
    stats->library_lines = library_lines_at_peak(reading, account, level);
    stats->scopes = scopes_at_peak(reading, account, level);
    stats->nodes = nodes_at_peak(reading, account, level);
    label_amounts labels = labels_at_peak(ledger, account);
    stats->modules = module_tree_of(reading, &labels);
    free(labels.items);
    if (stats->used_bytes) {
        stats->peak = account->peaks[level];
        stats->breakdown = breakdown_at_peak(ledger, account, level);
    } else { /* a context in which nothing was allocated */
        stats->breakdown = stats->end_breakdown;
    }
    stats->process_peak = process_peak_find(reading, account);
    if (account->contexts_made)
        stats->context_line = line_of(reading, account->first_context.stack);

    const struct moment *top = &account->peaks[LEVEL_PROCESS]; /* may lie between two summaries */
    footprint_raise(&stats->footprint, reading->process->offset_ns + top->t_ns,
                    top->bytes[LEVEL_PROCESS]);
}

static void count_under(line_amounts *amounts, const struct line *line, struct line_amount amount)
{
    amount.line = line;
    if (line)
        *ARRAY_PUSH(amounts) = amount;
}

static void group_failure(struct failure_stats *failure, struct reading *reading)
{
    const struct event *request = &failure->report.request;
    const struct account *account =
        ledger_account(reading->trace.ledger, request->device, request->memory);
    failure->categories = *categories_of_account(reading->categories, account->index);
    failure->modules = module_tree_of(reading, &reading->labels->at_failure);
    if (reading->grouping && reading->grouping->at_failure) {
        free(failure->lines.items);
        failure->lines = reading->grouping->at_failure(reading, account);
    }
}

static void conclude_failure(struct failure_stats *failure, struct reading *reading)
{
    struct oom_report *report = &failure->report;
    failure->line = line_of(reading, report->request.stack);
    failure->library_line = line_in_library(reading, report->request.stack);
    for (size_t i = 0; i < report->live_site_count; i++) {
        const struct oom_site *live_site = &report->live_sites[i];
        struct site site = {.stack = live_site->stack, .owner = live_site->owner};
        struct line_amount amount = {group_of_site(reading, &site, LASTING_BLOCKS, line_of),
                                     live_site->live.bytes, live_site->live.count, live_site->stack,
                                     .owner = live_site->owner};
        *ARRAY_PUSH(&failure->lines) = amount;
        count_under(&failure->library_lines, line_in_library(reading, live_site->stack), amount);
        count_under(&failure->nodes, line_of_node(reading, live_site->stack), amount);
        const struct line *part = split_line_of(reading, live_site->stack);
        count_under(&failure->parts, part, amount);
        amount.bytes = live_site->blamed_bytes[CAUSE_FRAGMENTATION];
        count_under(&failure->pinning, amount.bytes ? line_of(reading, live_site->stack) : NULL,
                    amount);
        amount.bytes = live_site->blamed_bytes[oom_line_cause(report)];
        count_under(&failure->blamed, amount.bytes ? part : NULL, amount);
    }
    line_amounts_rank(&failure->lines);
    if (report->cause != CAUSE_NONE)
        group_failure(failure, reading);
    line_amounts_rank(&failure->library_lines);
    line_amounts_rank(&failure->nodes);
    line_amounts_rank(&failure->pinning);
    line_amounts_rank(&failure->parts);
    line_amounts_rank(&failure->blamed);
    free(report->live_sites);
    report->live_sites = NULL;
    report->live_site_count = 0;
}

static int devices_first(const void *a, const void *b)
{
    const struct account_stats *x = a, *y = b;
    return x->memory != y->memory ? x->memory - y->memory : x->device - y->device;
}

void stats_conclude(struct run_stats *stats, struct reading *reading)
{
    struct process_stats *process = &stats->processes.items[reading->index];
    const struct trace *trace = &reading->trace;
    const struct ledger *ledger = trace->ledger;
    lines_choose(reading);
    categories_finish(reading->categories, trace);
    process->length_ns = ledger->t_ns;
    process->events = ledger->events;
    process->steps = ledger->steps;
    process->ended = trace->ended;
    process->lacks_lines = ledger->unmatched || (trace->ended && trace->torn);
    process->end = trace->end;
    for (size_t i = 0; i < trace->gap_count; i++)
        *ARRAY_PUSH(&process->gaps) = trace->gaps[i];

    for (uint32_t i = 0; i < ledger->account_count; i++) {
        const struct account *account = ledger->accounts[i];
        note_footprint(process, account, ledger->t_ns);
        struct account_stats *result = stats_of(process, account);
        conclude_identity(result, &trace->catalog, account);
        conclude_totals(result, account);
        result->end_breakdown = breakdown_now(ledger, account);
        process->missed.count += account->missed;
        process->missed.bytes += account->missed_bytes;
        process->failures += minus_or_zero(account->failures, account->retries);
        conclude_peak(result, reading, account);
        result->stacks = stacks_of(reading, &result->lines, stats->stack_count);
    }
    ARRAY_SORT(&process->accounts, devices_first);
    process->failure.report = last_failure_conclude(&process->last_failure, reading);
    conclude_failure(&process->failure, reading);
    process->failure.stacks = stacks_of(reading, &process->failure.lines, stats->stack_count);
    process->times = times_by_line(reading);
    const struct holders *holders = catalog_holders(&trace->catalog);
    if (holders)
        *(process->holders = must_calloc(1, sizeof *holders)) = *holders;
    process->mechanisms = mechanisms_conclude(&process->mechanism_watch, reading);
    categories_free(reading->categories);
    reading->categories = NULL;
    label_groups_free(reading->labels);
    reading->labels = NULL;
}
