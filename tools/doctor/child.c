#include "tools/doctor/child.h"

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

static _Noreturn void exec_child(enum child_mode mode, const char *const *argv, int output_fd,
                                 const char *trace_path)
{
    dup2(output_fd, STDOUT_FILENO);
    dup2(output_fd, STDERR_FILENO);
    for (size_t i = 0; i < option_row_count; i++)
        unsetenv(option_rows[i].variable);
    setenv("MEMPOOL_TRACE", mode == WITHOUT_SHIM ? "off" : trace_path, true);
    setenv("MEMPOOL_AUDIT", mode == WITH_AUDIT ? "on" : "off", true);
    setenv("MEMPOOL_LOG", "quiet", true);
    if (mode != WITHOUT_SHIM && !preload_add(false))
        _exit(EXIT_FAILURE);
    alarm(TIME_LIMIT_S);
    execvp(argv[0], (char *const *)argv);
    int cause = errno;
    dprintf(STDERR_FILENO, "can't run %s: %s\n", argv[0], strerror(cause));
    _exit(cause == ENOENT ? STATUS_NOT_FOUND : STATUS_CANNOT_EXECUTE);
}

static void keep_last_line(struct child_result *child, int fd)
{
    FILE *output = must(fdopen(fd, "r"));
    char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, output) > 0;)
        if (*line != '\n')
            snprintf(child->last_line, sizeof child->last_line, "%.*s", (int)strcspn(line, "\n"),
                     line);
    free(line);
    fclose(output);
}

static void fork_and_wait(struct child_result *child, enum child_mode mode, const char *const *argv,
                          const char *trace_path)
{
    int pipe_fds[2];
    pid_t pid = pipe2(pipe_fds, O_CLOEXEC) == 0 ? fork() : -1;
    if (pid < 0) {
        snprintf(child->last_line, sizeof child->last_line, "can't start a process: %s",
                 strerror(errno));
        return;
    }
    if (pid == 0)
        exec_child(mode, argv, pipe_fds[1], trace_path);
    close(pipe_fds[1]);
    keep_last_line(child, pipe_fds[0]);

    int status = 0;
    child->succeeded = waitpid(pid, &status, 0) == pid && status == 0;
    child->found = !WIFEXITED(status) || WEXITSTATUS(status) != STATUS_NOT_FOUND;
    if (WIFSIGNALED(status))
        snprintf(child->last_line, sizeof child->last_line, "%s ended by a signal: %s", argv[0],
                 strsignal(WTERMSIG(status)));
}

static void read_trace(struct child_result *child, const char *path)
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
        child->saw_tensor |= event->kind == EVENT_TENSOR_ALLOC;
        if (event->kind == EVENT_ALLOC && event->size == PROBE_BYTES) {
            child->saw_probe = true;
            child->saw_python_frames = catalog_user_line(&trace.catalog, event->stack).file;
        }
    }
    child->audit_agreed = trace.end.audited && !missed;
    reader_close(reader);
    trace_clear(&trace);
}

struct child_result child_run(enum child_mode mode, const char *const *argv)
{
    struct child_result child = {.found = true};
    char *folder = temporary_pattern();
    if (mkdtemp(folder)) {
        char *path = must_format("%s/trace.jsonl", folder);
        fork_and_wait(&child, mode, argv, path);
        read_trace(&child, path);
        unlink(path);
        rmdir(folder);
        free(path);
    } else {
        snprintf(child.last_line, sizeof child.last_line, "can't make %s: %s", folder,
                 strerror(errno));
    }
    free(folder);
    return child;
}
