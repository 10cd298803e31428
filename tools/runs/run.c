#include "tools/runs/run.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/units.h"
#include "tools/launch/refresh.h"
#include "tools/launch/running.h"
#include "tools/output/text.h"
#include "tools/runs/files.h"
#include "tools/runs/newest.h"
#include "trace/read/input.h"

enum { COMMAND_COLUMNS = 40 };

static struct short_text format_local_time(uint64_t unix_ns)
{
    struct tm local = {0};
    struct short_text out = {""};
    localtime_r(&(time_t){(time_t)(unix_ns / NS_PER_S)}, &local);
    strftime(out.text, sizeof out.text, "%F %T", &local);
    return out;
}

static void announce_choice(const process_list *newest, size_t runs)
{
    struct short_text began = format_local_time(newest->items[0].info->unix_ns);
    if (newest->count == 1)
        log_info("reading the newest of %zu runs, begun %s: %s", runs, began.text,
                 newest->items[0].name);
    else
        log_info("reading the newest of %zu runs, begun %s: %zu processes", runs, began.text,
                 newest->count);
}

/* A number that names no file is a running process. */
static bool add_named(process_list *chosen, const char *operand)
{
    uint32_t pid = access(operand, F_OK) == 0 ? 0 : running_pid_in(operand);
    if (!pid)
        return files_add_file(chosen, operand);
    char *path = running_trace_path(pid);
    bool found = path && files_add_file(chosen, path);
    free(path);
    return found;
}

static bool find_processes(process_list *chosen, const char *const *operands,
                           struct untraced *untraced)
{
    process_list in_folders = {0};
    bool found = true;
    for (; found && *operands; operands++)
        found = is_folder(*operands) ? files_add_folder(&in_folders, chosen, *operands, untraced)
                                     : add_named(chosen, *operands);
    size_t runs = found && in_folders.count ? keep_newest_run(&in_folders) : 0;
    if (runs > 1)
        announce_choice(&in_folders, runs);
    FOR_EACH (process, &in_folders)
        *ARRAY_PUSH(chosen) = *process;
    free(in_folders.items);
    return found;
}

static int by_role_and_rank(const struct process_info *a, const struct process_info *b)
{
    int order = strcmp(a->role, b->role);
    return order ? order : LARGER_FIRST((uint32_t)b->rank, (uint32_t)a->rank); /* NO_RANK last */
}

static int by_host_and_pid(const struct process_info *a, const struct process_info *b)
{
    int order = strverscmp(a->host, b->host);
    return order ? order : SMALLER_FIRST(a->pid, b->pid);
}

static int by_identity(const struct process_info *a, const struct process_info *b)
{
    int order = by_role_and_rank(a, b);
    order = order ? order : by_host_and_pid(a, b);
    return order ? order : SMALLER_FIRST(a->unix_ns, b->unix_ns);
}

static int in_run_order(const void *a, const void *b)
{
    const struct process *x = a, *y = b;
    int order = by_identity(x->info, y->info);
    return order ? order : strcmp(x->name, y->name);
}

static bool is_wanted(const struct process_info *info, const struct invocation *invocation)
{
    return (invocation->rank == ANY_PROCESS || invocation->rank == (uint64_t)info->rank) &&
           (invocation->pid == ANY_PROCESS || invocation->pid == (uint64_t)info->pid);
}

/* A trace may be there twice, as when it lies beside its compressed copy. */
static void keep_wanted(struct run *run, process_list *sorted, const struct invocation *invocation)
{
    const struct process_info *last = NULL;
    FOR_EACH (process, sorted) {
        if (is_wanted(process->info, invocation) &&
            (!last || process->is_snapshot || by_identity(last, process->info))) {
            *ARRAY_PUSH(&run->processes) = *process;
            last = process->info;
        } else {
            process_clear(process);
        }
    }
}

/* Whether another process compares equal. The run is sorted, so only neighbours can. */
static bool has_duplicate(const struct run *run, const struct process *process,
                          int (*compare)(const struct process_info *, const struct process_info *))
{
    const struct process *first = run->processes.items, *last = first + run->processes.count - 1;
    return (process > first && compare(process[-1].info, process->info) == 0) ||
           (process < last && compare(process[1].info, process->info) == 0);
}

static char *label_of(const struct run *run, const struct process *process)
{
    const struct process_info *info = process->info;
    if (process->is_snapshot) /* which has no host or pid */
        return info->rank == NO_RANK || has_duplicate(run, process, by_role_and_rank)
                   ? must_strdup(process->name)
                   : must_format("rank %d", info->rank);
    if (has_duplicate(run, process,
                      by_host_and_pid)) /* exec keeps the pid, and containers reuse it */
        return must_strdup(process->name);
    if (info->rank == NO_RANK)
        return must_format("%s%s%s%spid %d", info->role, *info->role ? " " : "", info->host,
                           *info->host ? " " : "", info->pid);
    const char *role = *info->role ? info->role : "rank";
    if (has_duplicate(run, process, by_role_and_rank)) /* children inherit their parent's rank */
        return must_format("%s %d (pid %d)", role, info->rank, info->pid);
    return must_format("%s %d", role, info->rank);
}

static void label_and_align(struct run *run)
{
    run->unix_ns = UINT64_MAX;
    FOR_EACH (process, &run->processes)
        run->unix_ns = min_u64(run->unix_ns, process->info->unix_ns);
    FOR_EACH (process, &run->processes) {
        process->offset_ns = process->info->unix_ns - run->unix_ns;
        process->label = label_of(run, process);
    }
}

static void refresh_running(struct run *run)
{
    ARRAY_OF(struct recorded_process) recorded = {0};
    FOR_EACH (process, &run->processes)
        *ARRAY_PUSH(&recorded) = (struct recorded_process){process->info, .label = process->label};
    if (recorded.count)
        refresh_traces(recorded.items, recorded.count);
    for (size_t i = 0; i < recorded.count; i++) {
        run->processes.items[i].is_running = recorded.items[i].has_answered;
        if (recorded.items[i].may_be_running)
            input_pin(run->processes.items[i].path);
    }
    free(recorded.items);
}

static bool choose(struct run *run, const char *const *operands,
                   const struct invocation *invocation)
{
    *run = (struct run){.library_lines = invocation->library_lines};
    process_list found = {0};
    struct untraced untraced = {0};
    bool readable = find_processes(&found, operands, &untraced);
    if (readable) {
        ARRAY_SORT(&found, in_run_order);
        keep_wanted(run, &found, invocation);
        label_and_align(run);
        refresh_running(run);
        FOR_EACH (process, &run->processes)
            if (process->was_named)
                untraced_note_named(&untraced, process->path);
        if (run->processes.count)
            untraced_apply(&untraced, run,
                           invocation->rank == ANY_PROCESS && invocation->pid == ANY_PROCESS);
    } else {
        FOR_EACH (process, &found)
            process_clear(process);
    }
    free(found.items);
    untraced_clear(&untraced);
    if (readable && run->processes.count == 0)
        log_error("no process of the run has that %s; `mempool stats` lists them",
                  invocation->pid == ANY_PROCESS ? "--rank" : "--pid");
    return run->processes.count > 0;
}

bool run_choose_from(struct run *run, const char *operand, const struct invocation *invocation)
{
    return choose(run, (const char *[]){operand, NULL}, invocation);
}

bool run_choose(struct run *run, const struct invocation *invocation)
{
    if (invocation->operand_count > 0)
        return choose(run, (const char *const *)invocation->operands, invocation);
    if (is_folder(DEFAULT_TRACE_FOLDER))
        return run_choose_from(run, DEFAULT_TRACE_FOLDER, invocation);
    log_error("there is no folder " DEFAULT_TRACE_FOLDER " here; name a trace, or record one with "
              "`mempool run PROGRAM` (" NO_TRACE_HINT ")");
    return false;
}

void run_clear(struct run *run)
{
    FOR_EACH (process, &run->processes)
        process_clear(process);
    free(run->processes.items);
    free(run->outdated_by);
    free(run->empty_trace);
    free(run->left_out_trace);
    *run = (struct run){0};
}

uint64_t run_age_ns(const struct run *run)
{
    return minus_or_zero(clock_read_ns(CLOCK_REALTIME), run->unix_ns);
}

char *run_describe(const struct run *run)
{
    const struct process *first = run->processes.items;
    size_t others = run->processes.count - 1;
    char *command = process_command_line(first), *shortened = text_fit(command, COMMAND_COLUMNS);
    char *more = others ? must_format(" and %zu more trace%s", others, plural(others)) : NULL;
    char *text =
        must_format("the run begun %s, %s ago%s%s, in %s%s", format_local_time(run->unix_ns).text,
                    format_duration(run_age_ns(run)).text, *shortened ? ": " : "", shortened,
                    first->name, more ? more : "");
    free(more);
    free(shortened);
    free(command);
    return text;
}

char *process_command_line(const struct process *process)
{
    const char *const *argv = process->info->argv;
    char *text = NULL;
    size_t length = 0;
    FILE *out = must(open_memstream(&text, &length));
    for (uint32_t i = 0; i < process->info->argc; i++)
        fprintf(out, "%s%s", i ? " " : "", i ? argv[i] : basename(argv[i]));
    fclose(out);
    return must(text);
}
