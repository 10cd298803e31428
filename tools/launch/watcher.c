#include "tools/launch/watcher.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/macros.h"
#include "base/run_notice.h"

/* Newer than glibc 2.28, and the same on every architecture. */
#ifndef SYS_pidfd_open
#define SYS_pidfd_open 434
#endif
#ifndef SYS_close_range
#define SYS_close_range 436
#endif

/* The watcher's only descriptors besides stderr: it must hold none of the job's pipes open. */
enum { NOTICE_FD = STDIN_FILENO, PROGRAM_FD = STDOUT_FILENO };

static _Noreturn void watch(int notice_fd, int program_fd, const char *program)
{
    dup2(notice_fd, NOTICE_FD);
    dup2(program_fd, PROGRAM_FD);
    syscall(SYS_close_range, STDERR_FILENO + 1, ~0U, 0);

    struct pollfd fds[] = {{.fd = NOTICE_FD, .events = POLLIN},
                           {.fd = PROGRAM_FD, .events = POLLIN}};
    while (poll(fds, COUNT_OF(fds), -1) < 0)
        if (errno != EINTR)
            _exit(0);
    if (poll(fds, 1, 0) == 0) /* a notice is sent before its sender can end */
        log_error(
            "%s ended and the shim saw no use of CUDA; if it used a GPU, run `mempool doctor`",
            program);
    _exit(0);
}

/* An orphan would come back to such a process as a child that it doesn't expect. */
static bool adopts_orphans(void)
{
    int is_subreaper = 0;
    prctl(PR_GET_CHILD_SUBREAPER, &is_subreaper);
    return is_subreaper || getpid() == 1;
}

static void detach_watcher(int notice_fd, int program_fd, const char *program)
{
    pid_t middle = fork();
    if (middle == 0) {
        setsid();
        if (fork() == 0)
            watch(notice_fd, program_fd, program);
        _exit(0);
    }
    if (middle > 0)
        waitpid(middle, NULL, 0);
}

void watcher_start(const char *program)
{
    /* Under an outer `mempool run`, its watcher is the one to tell. */
    if (getenv(RUN_NOTICE_VARIABLE) || adopts_orphans())
        return;
    char name[sizeof "mempool-4294967295-18446744073709551615"];
    snprintf(name, sizeof name, "mempool-%d-%" PRIu64, getpid(), clock_now_ns());
    struct sockaddr_un address = run_notice_address(name);

    int notice_fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (notice_fd < 0)
        return;
    int program_fd = (int)syscall(SYS_pidfd_open, getpid(), 0);
    if (notice_fd > STDERR_FILENO && program_fd > STDERR_FILENO &&
        bind(notice_fd, (struct sockaddr *)&address, sizeof address) == 0 &&
        setenv(RUN_NOTICE_VARIABLE, name, true) == 0)
        detach_watcher(notice_fd, program_fd, program);
    close(notice_fd);
    if (program_fd >= 0)
        close(program_fd);
}

void watcher_cancel(void)
{
    run_notice_send();
}
