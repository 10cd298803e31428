/* One process in words and tables. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tools/views/source_text.h"
#include "tools/views/text.h"
#include "trace/format/format.h"

enum { COMMAND_COLUMNS = 48, LABEL_COLUMNS = 7, GAPS_SHOWN = 3 };

static struct phrase phrase_ending(const struct process_stats *process)
{
    struct phrase out = {"still running, or killed"};
    if (process->process->is_snapshot)
        snprintf(out.text, sizeof out.text, "up to PyTorch's snapshot");
    else if (process->ended)
        snprintf(out.text, sizeof out.text, "exit status %d", process->end.status);
    else if (process->process->is_running)
        snprintf(out.text, sizeof out.text, "still running");
    return out;
}

void print_process_heading(const struct process_stats *process)
{
    char *command = process_command_line(process->process);
    char *shortened = text_fit(command, COMMAND_COLUMNS);
    text_print("%s%s%s, %s, %s", shortened, *shortened ? ": " : "", process->process->label,
               format_duration(process->length_ns).text, phrase_ending(process).text);
    free(shortened);
    free(command);
}

void print_gaps(const struct process *process, const struct gap *gaps, size_t count)
{
    static const char *const reasons[GAP_REASONS] = {
        [GAP_LIMIT] = "the trace had reached MEMPOOL_TRACE_LIMIT",
        [GAP_STALL] = "storage had stalled",
        [GAP_PAUSE] = "recording was paused",
    };
    if (count > 1 && gaps[count - 1].from_ns == gaps[count - 1].to_ns)
        count--; /* a running process has just written its latest events */
    for (size_t i = 0; i < min_u64(count, GAPS_SHOWN); i++)
        text_print("%s is in summary from %s to %s: %s.", process->label,
                   format_duration(gaps[i].from_ns).text, format_duration(gaps[i].to_ns).text,
                   reasons[gaps[i].reason]);
    if (count > GAPS_SHOWN)
        text_print("It has %zu more such stretches; `mempool stats --json` lists them.",
                   count - GAPS_SHOWN);
}

bool is_worth_detail(const struct process_stats *process, const struct account_stats *account)
{
    return account->memory == MEMORY_DEVICE || account->used_bytes >= MIB ||
           account == main_account(process);
}

static void print_if_only_blocks(const struct breakdown *breakdown)
{
    if (breakdown->opaque_bytes)
        text_print("Only blocks are known: the trace doesn't show how much of the framework's %s "
                   "is in tensors, and how much is its cache.",
                   format_size(breakdown->opaque_bytes).text);
}

struct phrase phrase_when(uint64_t t_ns, uint64_t steps)
{
    struct phrase out;
    snprintf(out.text, sizeof out.text, steps ? "after %s and %s step%s" : "after %s",
             format_duration(t_ns).text, format_count(steps).text, plural(steps));
    return out;
}

void print_labelled(const char *label, const char *text)
{
    char *safe = text_safe(text);
    text_print_hanging(safe, (size_t)printf("  %-*s", LABEL_COLUMNS, label));
    free(safe);
}

static void add_remainder(struct table *table, const struct breakdown *breakdown)
{
    if (!breakdown->has_driver_figure) {
        table_text(table, "?");
        table_text(table, "%s", "");
        table_text(table, "remainder: the driver gave no figure for this process");
        return;
    }
    table_size(table, breakdown->remainder_bytes);
    table_percent(table, breakdown->remainder_bytes, breakdown->total_bytes);
    table_text(table, "remainder: in nvidia-smi's figure, and unexplained");
}

static void add_share(struct table *table, uint64_t bytes, uint64_t total_bytes, const char *title)
{
    table_size(table, bytes);
    table_percent(table, bytes, total_bytes);
    table_text(table, "%s", title);
}

void print_breakdown(const struct breakdown *breakdown, enum memory_kind memory)
{
    struct table *table = table_new(">", ">", "", NULL);
    for (enum share share = 0; share < SHARES; share++)
        if (breakdown->bytes[share])
            add_share(table, breakdown->bytes[share], breakdown->total_bytes,
                      breakdown_title(breakdown, share));
    if (memory == MEMORY_DEVICE)
        add_remainder(table, breakdown);
    add_share(table, breakdown->total_bytes, breakdown->total_bytes, "in all");
    table_print(table);
    if (memory == MEMORY_DEVICE)
        print_if_only_blocks(breakdown);
}

void print_line_amounts(const line_amounts *amounts, const char *heading, uint64_t top)
{
    uint64_t total_bytes = 0;
    FOR_EACH (amount, amounts)
        total_bytes += amount->bytes;

    bool has_owners =
        strcmp(heading, "owner") != 0 && !(amounts->count && amounts->items->owner == OWNERS);
    struct table *table = has_owners
                              ? table_new(">bytes", ">share", ">count", "owner", heading, NULL)
                              : table_new(">bytes", ">share", ">count", heading, NULL);
    struct amount rest = {0};
    FOR_EACH (amount, amounts) {
        if ((uint64_t)(amount - amounts->items) >= top) {
            rest = (struct amount){rest.bytes + amount->bytes, rest.count + amount->count};
            continue;
        }
        table_size(table, amount->bytes);
        table_percent(table, amount->bytes, total_bytes);
        table_count(table, amount->count);
        if (has_owners)
            table_text(table, "%s", owner_words[amount->owner]);
        table_text(table, "%s", amount->line->name);
        if (amount - amounts->items < SOURCES_SHOWN)
            table_source(table, amount->line);
    }
    if (amounts->count > top) {
        table_size(table, rest.bytes);
        table_percent(table, rest.bytes, total_bytes);
        table_count(table, rest.count);
        if (has_owners)
            table_text(table, "%s", "");
        table_text(table, "(%s more)", format_count(amounts->count - top).text);
    }
    table_print(table);
}

void print_stack(const struct line *line, const line_list *frames)
{
    if (frames->count == 0)
        return;
    putchar('\n');
    char *name = text_fit(line->name, TEXT_COLUMNS - sizeof ":");
    text_print("The largest stack of %s:", name);
    free(name);
    struct table *table = table_new("", NULL);
    FOR_EACH (frame, frames)
        table_text(table, "%s", (*frame)->name);
    table_print(table);
}
