#include "tools/runs/run.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/log.h"
#include "base/units.h"
#include "tools/runs/files.h"
#include "tools/runs/newest.h"

static void announce_choice(const process_list *newest, size_t runs)
{
    time_t began = (time_t)(newest->items[0].info->unix_ns / NS_PER_S);
    struct tm local = {0};
    localtime_r(&began, &local);
    char when[sizeof "-2147483648-12-31 23:59:59"];
    strftime(when, sizeof when, "%F %T", &local);
    if (newest->count == 1)
        log_info("reading the newest of %zu runs, begun %s: %s", runs, when, newest->items[0].name);
    else
        log_info("reading the newest of %zu runs, begun %s: %zu processes", runs, when,
                 newest->count);
}

static bool gather(process_list *chosen, const char *const *operands)
{
    process_list in_folders = {0};
    bool found = true;
    for (; found && *operands; operands++)
        found = is_folder(*operands) ? files_add_folder(&in_folders, *operands)
                                     : files_add_file(chosen, *operands);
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
    return order ? order : LARGER_FIRST(b->pid, a->pid);
}

static int by_identity(const struct process_info *a, const struct process_info *b)
{
    int order = by_role_and_rank(a, b);
    order = order ? order : by_host_and_pid(a, b);
    return order ? order : LARGER_FIRST(b->unix_ns, a->unix_ns);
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
static void take_wanted(struct run *run, process_list *sorted, const struct invocation *invocation)
{
    const struct process_info *last = NULL;
    FOR_EACH (process, sorted) {
        if (is_wanted(process->info, invocation) && (!last || by_identity(last, process->info))) {
            *ARRAY_PUSH(&run->processes) = *process;
            last = process->info;
        } else {
            process_clear(process);
        }
    }
}

/* Whether a neighbour compares equal: in a sorted run, whether any process does. */
static bool has_twin(const struct run *run, const struct process *process,
                     int (*compare)(const struct process_info *, const struct process_info *))
{
    const struct process *first = run->processes.items, *last = first + run->processes.count - 1;
    return (process > first && compare(process[-1].info, process->info) == 0) ||
           (process < last && compare(process[1].info, process->info) == 0);
}

static char *label_of(const struct run *run, const struct process *process)
{
    const struct process_info *info = process->info;
    if (has_twin(run, process, by_host_and_pid)) /* exec keeps the pid, and containers reuse it */
        return must_strdup(process->name);
    if (info->rank == NO_RANK)
        return must_format("%s%s%s%spid %d", info->role, *info->role ? " " : "", info->host,
                           *info->host ? " " : "", info->pid);
    const char *role = *info->role ? info->role : "rank";
    if (has_twin(run, process, by_role_and_rank)) /* children inherit their parent's rank */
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

static bool choose(struct run *run, const char *const *operands,
                   const struct invocation *invocation)
{
    *run = (struct run){.library_lines = invocation->library_lines};
    process_list found = {0};
    bool gathered = gather(&found, operands);
    if (gathered) {
        ARRAY_SORT(&found, in_run_order);
        take_wanted(run, &found, invocation);
        label_and_align(run);
    } else {
        FOR_EACH (process, &found)
            process_clear(process);
    }
    free(found.items);
    if (gathered && run->processes.count == 0)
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
              "`mempool run PROGRAM`");
    return false;
}

void run_clear(struct run *run)
{
    FOR_EACH (process, &run->processes)
        process_clear(process);
    free(run->processes.items);
    *run = (struct run){0};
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
