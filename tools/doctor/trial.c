#include "tools/doctor/trial.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tools/doctor/driver_probe.h"
#include "tools/launch/preload.h"
#include "tools/runs/files.h"
#include "trace/read/reader.h"

enum { TIME_LIMIT_S = 120 }; /* importing PyTorch from a cold network disk takes about a minute */

static _Noreturn void become_child(enum trial_mode mode, const char *const *argv, int output_fd,
                                   const char *trace_path)
{
    dup2(output_fd, STDOUT_FILENO);
    dup2(output_fd, STDERR_FILENO);
    for (size_t i = 0; i < option_row_count; i++)
        unsetenv(option_rows[i].variable);
    setenv("MEMPOOL_TRACE", mode == TRIAL_PLAIN ? "off" : trace_path, true);
    setenv("MEMPOOL_AUDIT", mode == TRIAL_AUDIT ? "on" : "off", true);
    setenv("MEMPOOL_LOG", "quiet", true);
    if (mode != TRIAL_PLAIN && !preload_add(false))
        _exit(EXIT_FAILURE);
    alarm(TIME_LIMIT_S);
    execvp(argv[0], (char *const *)argv);
    int cause = errno;
    dprintf(STDERR_FILENO, "can't run %s: %s\n", argv[0], strerror(cause));
    _exit(cause == ENOENT ? STATUS_NOT_FOUND : STATUS_CANNOT_EXECUTE);
}

static void keep_last_line(struct trial *trial, int fd)
{
    FILE *output = must(fdopen(fd, "r"));
    char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, output) > 0;)
        if (*line != '\n')
            snprintf(trial->said, sizeof trial->said, "%.*s", (int)strcspn(line, "\n"), line);
    free(line);
    fclose(output);
}

static void run_child(struct trial *trial, enum trial_mode mode, const char *const *argv,
                      const char *trace_path)
{
    int pipe_fds[2];
    pid_t child = pipe2(pipe_fds, O_CLOEXEC) == 0 ? fork() : -1;
    if (child < 0) {
        snprintf(trial->said, sizeof trial->said, "can't start a process: %s", strerror(errno));
        return;
    }
    if (child == 0)
        become_child(mode, argv, pipe_fds[1], trace_path);
    close(pipe_fds[1]);
    keep_last_line(trial, pipe_fds[0]);

    int status = 0;
    trial->succeeded = waitpid(child, &status, 0) == child && status == 0;
    trial->found = !WIFEXITED(status) || WEXITSTATUS(status) != STATUS_NOT_FOUND;
    if (WIFSIGNALED(status))
        snprintf(trial->said, sizeof trial->said, "%s ended by a signal: %s", argv[0],
                 strsignal(WTERMSIG(status)));
}

static void read_trace(struct trial *trial, const char *path)
{
    struct trace trace;
    struct read_error ignored; /* a missing or bad trace is one that shows nothing */
    struct reader *reader = reader_open(path, &trace, 1, &ignored);
    if (!reader)
        return;
    bool missed = false;
    struct item item;
    for (enum item_kind kind; (kind = reader_next(reader, &item, &ignored)) > ITEM_END;) {
        if (kind != ITEM_EVENT)
            continue;
        const struct event *event = &item.event;
        missed |= event->kind == EVENT_MISSED;
        trial->saw_tensor |= event->kind == EVENT_TENSOR_ALLOC;
        if (event->kind == EVENT_ALLOC && event->size == PROBE_BYTES) {
            trial->saw_probe = true;
            trial->saw_python_frames = catalog_user_line(&trace.catalog, event->stack).file;
        }
    }
    trial->audit_agreed = trace.end.audited && !missed;
    reader_close(reader);
    trace_clear(&trace);
}

struct trial trial_run(enum trial_mode mode, const char *const *argv)
{
    struct trial trial = {.found = true};
    char *folder = temporary_pattern();
    if (mkdtemp(folder)) {
        char *path = must_format("%s/trial.jsonl", folder);
        run_child(&trial, mode, argv, path);
        read_trace(&trial, path);
        unlink(path);
        rmdir(folder);
        free(path);
    } else {
        snprintf(trial.said, sizeof trial.said, "can't make %s: %s", folder, strerror(errno));
    }
    free(folder);
    return trial;
}
