/* mempool added: what has been added since a given time. */
#include "tools/analysis/added/added.h"
#include "tools/command.h"
#include "tools/views/json.h"
#include "tools/views/text.h"
#include "trace/format/format.h"

static uint64_t since_ns;

static void analyse(struct reading *reading, void *results)
{
    ((struct added *)results)[reading->index] = added_since(reading, since_ns);
}

static struct short_text format_rise(uint64_t from_bytes, uint64_t to_bytes)
{
    return format_size_change((int64_t)(to_bytes - from_bytes));
}

static void print_account(const struct account_added *account, uint64_t top)
{
    text_print("Added on %s: %s, making %s in use.", account->place.title.text,
               format_rise(account->before_bytes, account->end_bytes).text,
               format_size(account->end_bytes).text);
    text_print("The peak was %s (%s), and %s is held (%s).", format_size(account->peak_bytes).text,
               format_rise(account->before_bytes, account->peak_bytes).text,
               format_size(account->held_bytes).text,
               format_rise(account->held_before_bytes, account->held_bytes).text);
    if (!account->lines.count)
        return;
    struct table *table = table_new(">added", ">at the peak", "line", NULL);
    for (size_t i = 0; i < min_u64(top, account->lines.count); i++) {
        table_text(table, "%s", format_size_change(account->lines.items[i].bytes).text);
        table_text(table, "%s", format_size_change(account->lines.items[i].peak_bytes).text);
        table_text(table, "%s", account->lines.items[i].line->name);
    }
    table_print(table);
    if (account->lines.count > top)
        text_print("  and %s more", format_count(account->lines.count - top).text);
}

static void print_added(const struct added *added, uint64_t top)
{
    bool has_changed = false;
    FOR_EACH (account, &added->accounts) {
        if (!account->lines.count && account->held_bytes == account->held_before_bytes)
            continue;
        print_account(account, top);
        has_changed = true;
    }
    if (!has_changed)
        text_print("No memory was added, and none was in use beyond what was there before.");
    if (!added->is_exact)
        text_print("Some of that time is in summary, so this starts from the last summary before "
                   "it, and the peak may have been higher.");
}

static json_t *account_added_json(const struct account_added *account, uint64_t top)
{
    json_t *object = json_object(), *lines = json_array();
    json_put(object, "mem", json_text(memory_words[account->place.memory]));
    json_put(object, "dev", json_integer(account->place.device));
    json_put_u64(object, "before_bytes", account->before_bytes);
    json_put_u64(object, "end_bytes", account->end_bytes);
    json_put_u64(object, "peak_bytes", account->peak_bytes);
    json_put_u64(object, "held_before_bytes", account->held_before_bytes);
    json_put_u64(object, "held_bytes", account->held_bytes);
    for (size_t i = 0; i < min_u64(top, account->lines.count); i++) {
        json_t *line = line_json(account->lines.items[i].line);
        json_put(line, "added_bytes", json_integer(account->lines.items[i].bytes));
        json_put(line, "added_at_peak_bytes", json_integer(account->lines.items[i].peak_bytes));
        json_push(lines, line);
    }
    json_put(object, "lines", lines);
    return object;
}

static void print_json(const struct added *all, size_t count, uint64_t top)
{
    json_t *root = json_object(), *processes = json_array();
    for (const struct added *added = all; added < all + count; added++) {
        json_t *process = process_json(added->process), *memory = json_array();
        FOR_EACH (account, &added->accounts)
            json_push(memory, account_added_json(account, top));
        json_put(process, "exact", json_boolean(added->is_exact));
        json_put(process, "memory", memory);
        json_push(processes, process);
    }
    json_put(root, "notices", notices_json());
    json_put(root, "processes", processes);
    json_print(root);
}

static int run(const struct invocation *invocation)
{
    struct run run;
    if (!run_choose(&run, invocation))
        return STATUS_BAD_INPUT;
    size_t count = run.processes.count;
    struct added *all = must_calloc(count, sizeof *all);
    bool readable = run_analyse(&run, analyse, all);
    if (readable && invocation->json)
        print_json(all, count, invocation->top);
    for (size_t i = 0; i < count; i++) {
        if (readable && !invocation->json) {
            if (count > 1)
                text_print("%s:", all[i].process->label);
            print_added(&all[i], invocation->top);
        }
        added_clear(&all[i]);
    }
    free(all);
    run_clear(&run);
    return readable ? STATUS_OK : STATUS_BAD_INPUT;
}

const struct command added_command = {
    .name = "added",
    .operands = "[TRACE...]",
    .summary = "what was added since a given time, and the peak meanwhile, by source line",
    .description = "Compares what each line has at the end of the trace, and at the highest point "
                   "since --since, with what it had then. In a notebook, %%mempool runs it for "
                   "one cell.",
    .takes = TAKES_TRACES | TAKES_TOP | TAKES_JSON,
    .flags = (const struct flag[]){{"since", 0, ARGUMENT_DURATION, &since_ns,
                                    .help = "how long after the process began to use CUDA "
                                            "(default 0)"},
                                   {0}},
    .run = run,
};
