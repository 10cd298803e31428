#include "tools/runs/untraced.h"

#include <glob.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/units.h"
#include "tools/runs/files.h"
#include "trace/file/path.h"
#include "trace/read/reader.h"

/* File times come from the coarse clock, which lags the one in start lines by up to a tick. */
#define CLOCK_TICK_NS (10 * NS_PER_MS) /* the longest that Linux has */

static uint64_t modified_unix_ns(const struct stat *status)
{
    return status->st_mtim.tv_sec * NS_PER_S + status->st_mtim.tv_nsec;
}

static void keep_newer(struct dated_file *newest, const char *path, const struct stat *status)
{
    if (modified_unix_ns(status) <= newest->unix_ns)
        return;
    free(newest->path);
    *newest = (struct dated_file){must_strdup(path), modified_unix_ns(status)};
}

void untraced_note_file(struct untraced *untraced, const char *path, const struct stat *status)
{
    if (strstr(basename(path), PENDING_RUN_NAME))
        keep_newer(&untraced->pending_run, path, status);
    else if (*basename(path) != '.' && is_named_like_a_trace(path))
        keep_newer(status->st_size ? &untraced->written_trace : &untraced->empty_trace, path,
                   status);
}

void untraced_note_named(struct untraced *untraced, const char *path)
{
    char pending[PATH_MAX];
    struct stat status;
    if (path_of_pending_trace(path, pending) && stat(pending, &status) == 0)
        untraced_note_file(untraced, pending, &status);
}

/* On the clock of file times: when `mempool run` started it, or else its first process began. */
static uint64_t launch_unix_ns(const struct run *run)
{
    uint64_t launch_ns;
    int pid;
    FOR_EACH (process, &run->processes)
        if (sscanf(process->info->run, RUN_ID_FORMAT, &launch_ns, &pid) == 2)
            return launch_ns;
    return minus_or_zero(run->unix_ns, CLOCK_TICK_NS);
}

static bool is_left_out(const char *path, const struct run *run, const char *run_id)
{
    struct read_error ignored;
    struct catalog start = {0};
    bool left_out =
        read_start_line(path, &start, &ignored) && strcmp(start.process->run, run_id) == 0;
    FOR_EACH (process, &run->processes)
        left_out = left_out && (process->info->unix_ns != start.process->unix_ns ||
                                process->info->pid != start.process->pid);
    catalog_clear(&start);
    return left_out;
}

/* Where the processes of a run ask for one path, such as t.jsonl, the traces of all but one become
 * t.old1.jsonl or t.4242.jsonl. Returns one that the run lacks, or NULL. */
static char *find_left_out(const struct run *run, const struct process *process)
{
    char literal[2 * PATH_MAX], pattern[PATH_MAX], *end = literal, *left_out = NULL;
    for (const char *at = process->path; *at; at++)
        end = mempcpy(strchr("\\*?[", *at) ? stpcpy(end, "\\") : end, at, 1);
    *end = '\0';
    glob_t found;
    if (!path_tag(literal, "*[0-9]", pattern) || glob(pattern, 0, NULL, &found) != 0)
        return NULL;
    uint64_t launch_ns = launch_unix_ns(run);
    struct stat status;
    for (char **path = found.gl_pathv; *path && !left_out; path++)
        if (stat(*path, &status) == 0 && S_ISREG(status.st_mode) &&
            modified_unix_ns(&status) >= launch_ns &&
            (status.st_size == 0 || is_left_out(*path, run, process->info->run)))
            left_out = must_strdup(*path);
    globfree(&found);
    return left_out;
}

void untraced_apply(const struct untraced *untraced, struct run *run, bool wants_all)
{
    const struct dated_file *empty = &untraced->empty_trace, *pending = &untraced->pending_run;
    if (wants_all && empty->path && empty->unix_ns >= launch_unix_ns(run))
        run->empty_trace = must_strdup(empty->path);
    FOR_EACH (process, &run->processes)
        if (wants_all && process->was_named && *process->info->run && !run->left_out_trace)
            run->left_out_trace = find_left_out(run, process);

    if (pending->path && pending->unix_ns + CLOCK_TICK_NS > run->unix_ns) {
        run->outdated_by = must_strdup(pending->path);
        log_error("reading an earlier run, as the last `mempool run` has no trace: " NO_TRACE_HINT);
    } else if (run->empty_trace && empty->unix_ns > untraced->written_trace.unix_ns) {
        run->outdated_by = must_strdup(empty->path);
        log_error("reading an earlier run, as the newest trace, %s, is empty", empty->path);
    }
}

void untraced_clear(struct untraced *untraced)
{
    free(untraced->pending_run.path);
    free(untraced->empty_trace.path);
    free(untraced->written_trace.path);
}
