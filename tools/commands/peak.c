/* mempool peak: what was live at the peak, a failure or a chosen time, by source line. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "base/log.h"
#include "tools/analysis/groups/groupings.h"
#include "tools/analysis/live_at.h"
#include "tools/command.h"
#include "tools/views/holders.h"
#include "tools/views/json.h"
#include "tools/views/mechanisms.h"
#include "tools/views/model/categories.h"
#include "tools/views/model/modules.h"
#include "tools/views/present.h"
#include "tools/views/process_peak.h"
#include "tools/views/source_text.h"
#include "tools/views/text.h"

#define LIBRARY_TITLE "What was allocated through libraries, by their lines:"
#define BACKWARD_TITLE "What the backward pass made, by autograd node:"

enum { SOURCE_COLUMNS = TEXT_COLUMNS - 11 }; /* beneath a labelled line, and indented */

enum { MOST_SPLIT_LINES = 2 };

enum moment_choice { AT_AUTO, AT_PEAK, AT_FAILURE, AT_NOW, AT_END, AT_TIME };

static const char *const moment_words[] = {"auto", "peak", "failure", "now", "end", "TIME", NULL};
static const char *moment_text = "auto";
static enum moment_choice chosen_moment;
static uint64_t chosen_ns = AT_THE_END;
static bool shows_stacks;

static void print_stacks(const line_amounts *lines, const stack_list *stacks)
{
    for (size_t i = 0; i < stacks->count; i++)
        print_stack(lines->items[i].line, &stacks->items[i]);
}

static void print_ranking(const char *title, const line_amounts *amounts, const char *heading,
                          uint64_t top)
{
    if (amounts->count == 0)
        return;
    printf("\n%s\n", title);
    print_line_amounts(amounts, heading, top);
}

static bool has_line(const line_amounts *amounts, const struct line *line, uint64_t bytes)
{
    FOR_EACH (amount, amounts)
        if (amount->line == line)
            return amount->bytes == bytes;
    return false;
}

/* A call into a library that holds much of the memory gives way to its parts. Otherwise the
 * libraries' lines get a table of their own. */
static void print_lines(const line_amounts *lines, const line_amounts *parts,
                        const line_amounts *library_lines, const module_tree *modules, uint64_t top)
{
    if (grouping_chosen() && grouping_chosen()->of_site == module_of_site) {
        print_module_tree(modules);
        return;
    }
    if (grouping_chosen()) {
        print_line_amounts(lines, grouping_word(), top);
        return;
    }
    bool is_split = false;
    for (size_t i = 0; i < min_u64(lines->count, MOST_SPLIT_LINES); i++) {
        const struct line_amount *call = &lines->items[i];
        if (has_line(parts, call->line, call->bytes))
            continue;
        text_print("  %s has %s, shown here by the lines that it calls.", call->line->name,
                   format_size(call->bytes).text);
        is_split = true;
    }
    print_line_amounts(is_split ? parts : lines, "line", top);
    if (!is_split)
        print_ranking(LIBRARY_TITLE, library_lines, "line", top);
}

static void print_ledger(const struct breakdown *breakdown, enum memory_kind memory)
{
    puts("\nWho had it:");
    print_breakdown(breakdown, memory);
}

static void print_peak(const struct account_stats *account, uint64_t top)
{
    putchar('\n');
    text_print("%s %s: %s in use, %s.", chosen_moment < AT_NOW ? "Peak of" : "Live on",
               account->title.text, format_size(account->used_bytes).text,
               phrase_when(account->peak.t_ns, account->peak.step).text);
    if (!grouping_chosen() && print_categories(&account->categories, &account->categories.at_peak))
        puts("\nBy line:");
    print_lines(&account->lines, &account->parts, &account->library_lines, &account->modules, top);
    print_ranking("By scope:", &account->scopes, "scope", top);
    print_ranking(BACKWARD_TITLE, &account->nodes, "node", top);
    print_ledger(&account->breakdown, account->memory);
    print_stacks(&account->lines, &account->stacks);
}

static void print_peaks(const struct process_stats *process, uint64_t top)
{
    if (!main_account(process))
        puts("Nothing was allocated.");
    FOR_EACH (account, &process->accounts) {
        /* The larger of the two leads: what is in use, or what the driver took for itself. */
        bool driver_leads = account->process_peak.moment.code_bytes > account->used_bytes;
        if (driver_leads)
            print_process_peak(account, top);
        if (account->used_bytes && is_worth_detail(process, account))
            print_peak(account, top);
        if (!driver_leads)
            print_process_peak(account, top);
    }
    print_mechanisms(&process->mechanisms, true);
    if (process->failure.report.cause != CAUSE_NONE)
        puts("\nA request failed in this process; `mempool peak --at failure` shows the last one.");
}

static bool is_the_failed_account(const struct user *user, const struct process_stats *process)
{
    return user->process == process &&
           user->account->device == process->failure.report.request.device;
}

static void print_sharers(const struct shared_gpu *gpu, const struct process_stats *process)
{
    puts("\nOther processes of this run on that GPU, at their own peaks:");
    struct table *table = table_new(">", "", NULL);
    FOR_EACH (user, &gpu->users) {
        if (user->process == process)
            continue;
        table_size(table, footprint_peak(&user->account->footprint));
        table_text(table, "%s", user->process->process->label);
    }
    table_print(table);
}

static void print_line(const char *label, const struct line *line)
{
    print_labelled(label, line->name);
    char *source = line_source(line);
    char *shortened = source ? text_fit(source, SOURCE_COLUMNS) : NULL;
    if (shortened)
        printf("%*s%s\n", TEXT_COLUMNS - SOURCE_COLUMNS, "", shortened);
    free(shortened);
    free(source);
}

static void print_failure(const struct process_stats *process, const struct ranks *ranks,
                          uint64_t top)
{
    const struct failure_stats *failure = &process->failure;
    const struct oom_report *report = &failure->report;
    putchar('\n');
    text_print("Out of memory %s: %s.%s", phrase_when(report->request.t_ns, report->step).text,
               oom_describe_request(report).text,
               ran_out_of_memory(process) ? "" : " The program went on.");
    print_line("Line:", failure->line);
    if (failure->library_line)
        print_line("In:", failure->library_line);
    print_labelled("Cause:", oom_describe_cause(report, report->cause).text);
    if (report->also != CAUSE_NONE)
        print_labelled("Also:", oom_describe_cause(report, report->also).text);
    print_labelled("Try:", oom_advice(report).text);

    if (!grouping_chosen() && failure->categories.has_model) {
        puts("\nWhat was in use:");
        print_categories(&failure->categories, &failure->categories.at_failure);
    }
    if (failure->blamed.count) {
        const char *title = oom_lines_title(oom_line_cause(report));
        printf("\n%c%s:\n", toupper(*title), title + 1);
        print_line_amounts(&failure->blamed, "line", top);
    }
    if (failure->lines.count) {
        puts(grouping_chosen() ? "\nWhat was in use:" : "\nLines by what they had live:");
        print_lines(&failure->lines, &failure->parts, &failure->library_lines, &failure->modules,
                    top);
    }
    print_ranking(BACKWARD_TITLE, &failure->nodes, "node", top);
    print_ledger(&report->breakdown, report->request.memory);
    FOR_EACH (gpu, &ranks->shared_gpus)
        FOR_EACH (user, &gpu->users)
            if (is_the_failed_account(user, process))
                print_sharers(gpu, process);
    print_stacks(&failure->lines, &failure->stacks);
}

static json_t *focus_json(const struct process_stats *process, const struct ranks *ranks,
                          const char *at, uint64_t top)
{
    json_t *peaks = json_array();
    FOR_EACH (account, &process->accounts)
        if (account->used_bytes)
            json_push(peaks, peak_json(account, top));
    json_t *object = json_object();
    json_put(object, "at", json_text(at));
    json_put(object, "process", process_json(process->process));
    json_put(object, "peaks", peaks);
    json_put(object, "failure", failure_json(&process->failure, top));
    json_put(object, "mechanisms", mechanisms_json(&process->mechanisms));
    json_put(object, "holders", holders_json(process->holders, top));
    json_put(object, "summary_stretches", gaps_json(process->gaps.items, process->gaps.count));
    json_put(object, "ranks", ranks ? ranks_json(ranks, top) : json_null());
    json_put(object, "notices", notices_json());
    return object;
}

/* NULL if a failure is asked for and there was none. */
static const struct process_stats *choose_process(const struct run_stats *stats,
                                                  const struct ranks *ranks)
{
    if (chosen_moment == AT_PEAK && ranks->by_peak.count)
        return ranks->by_peak.items[0].process;
    if (chosen_moment != AT_FAILURE || ranks->first_to_fail)
        return ranks_focus(ranks, stats);
    FOR_EACH (process, &stats->processes)
        if (process->failure.report.cause != CAUSE_NONE)
            return process;
    return NULL;
}

static int show_peak(const struct run_stats *stats, const struct ranks *ranks,
                     const struct invocation *invocation)
{
    const struct process_stats *focus = choose_process(stats, ranks);
    if (!focus) {
        log_error("no request failed in this run; leave out --at to see the peak");
        return STATUS_BAD_INPUT;
    }
    bool at_failure =
        chosen_moment == AT_AUTO ? ran_out_of_memory(focus) : chosen_moment == AT_FAILURE;
    if (invocation->json) {
        json_print(focus_json(focus, ranks, at_failure ? "failure" : "peak", invocation->top));
        return STATUS_OK;
    }
    if (stats->processes.count > 1)
        print_focus(focus, at_failure);
    print_process_heading(focus);
    print_gaps(focus->process, focus->gaps.items, focus->gaps.count);
    if (at_failure)
        print_failure(focus, ranks, invocation->top);
    else
        print_peaks(focus, invocation->top);
    print_recorded_holders(focus->holders, invocation->top);
    print_outliers(ranks, invocation->top);
    return STATUS_OK;
}

static uint64_t used_by(const struct process_stats *process)
{
    const struct account_stats *account = main_account(process);
    return account ? account->used_bytes : 0;
}

static void print_chosen_time(const struct process_stats *process, uint64_t top)
{
    if (chosen_moment == AT_TIME && process->shown_ns < chosen_ns)
        text_print(chosen_ns > process->length_ns
                       ? "The trace ends before %s, so this shows its end, at %s."
                       : "%s lies in a summary stretch, so this shows the last moment before it "
                         "that the trace has, at %s.",
                   format_duration(chosen_ns).text, format_duration(process->shown_ns).text);
    if (!main_account(process))
        text_print("Nothing was live after %s.", format_duration(process->shown_ns).text);
    FOR_EACH (account, &process->accounts)
        if (account->used_bytes && is_worth_detail(process, account))
            print_peak(account, top);
}

static int show_chosen_time(const struct run_stats *stats, const struct ranks *ranks,
                            const struct invocation *invocation)
{
    (void)ranks; /* they compare peaks */
    const struct process_stats *focus = stats->processes.items;
    for (size_t i = 0; i < stats->processes.count; i++) {
        struct process_stats *process = &stats->processes.items[i];
        focus = used_by(process) > used_by(focus) ? process : focus;
        process->mechanisms.count = 0; /* their findings speak of peaks, as does the next */
        FOR_EACH (account, &process->accounts) {
            free(account->process_peak.lines.items);
            account->process_peak = (struct process_peak){0};
        }
    }
    if (invocation->json) {
        json_t *object =
            focus_json(focus, NULL, chosen_moment == AT_TIME ? "time" : "end", invocation->top);
        json_put_u64(object, "t_ns", focus->shown_ns);
        json_print(object);
        return STATUS_OK;
    }
    if (stats->processes.count > 1)
        text_print("%s has the most in use then; --rank or --pid picks another.",
                   focus->process->label);
    print_process_heading(focus);
    print_gaps(focus->process, focus->gaps.items, focus->gaps.count);
    print_chosen_time(focus, invocation->top);
    return STATUS_OK;
}

static int run(const struct invocation *invocation)
{
    while (chosen_moment < AT_TIME && strcasecmp(moment_text, moment_words[chosen_moment]) != 0)
        chosen_moment++;
    if (chosen_moment == AT_TIME && !parse_duration(moment_text, &chosen_ns)) {
        log_error(
            "--at %s is not a moment; use auto, peak, failure, now, end or a time such as 90s",
            moment_text);
        return STATUS_BAD_INPUT;
    }
    uint64_t stack_count = shows_stacks ? invocation->top : 0;
    return chosen_moment < AT_NOW
               ? present_stats(invocation, stack_count, NULL, show_peak)
               : present_stats(invocation, stack_count, &chosen_ns, show_chosen_time);
}

static const struct flag flags[] = {
    {"at", 0, ARGUMENT_TEXT, &moment_text,
     "which moment; auto is the failure if that ended the program, else the peak", moment_words},
    GROUPING_FLAG,
    {"stacks", 0, ARGUMENT_NONE, &shows_stacks, .help = "show each line's largest stack in full"},
    {0},
};

const struct command peak_command = {
    .name = "peak",
    .operands = "[TRACE...]",
    .summary = "what was live at the peak, or at an out-of-memory failure, by source line",
    .description =
        "Ranks source lines by what they had live when the memory in use was at its highest. If "
        "the program ran out of memory, shows that moment instead, with the cause and one thing to "
        "try. --at now or end shows the latest moment, also of a running process, and --at 90s "
        "that "
        "long after the process began to use CUDA.\n"
        "Of several processes it shows the first to run out, or else the highest.",
    .takes = TAKES_TRACES | TAKES_TOP | TAKES_JSON,
    .flags = flags,
    .run = run,
};
