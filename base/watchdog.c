#include "base/watchdog.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/macros.h"

#define CHECK_INTERVAL_NS (50 * NS_PER_MS)
#define MAX_RUNNABLE_NS (10 * NS_PER_S)

void watchdog_enrol(_Atomic pid_t *tid)
{
    *tid = (pid_t)syscall(SYS_gettid);
}

/* False too if /proc can't be read. The state follows the thread's name, of up to 15 bytes. Raw
 * system calls are no cancellation points, and tools that wrap libc don't see them. */
static bool is_runnable(pid_t tid)
{
    if (!tid)
        return true; /* it has yet to get a CPU */
    int saved = errno;
    char path[48], stat[48] = "";
    snprintf(path, sizeof path, "/proc/self/task/%d/stat", tid);
    long fd = syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
    if (fd >= 0) {
        syscall(SYS_read, fd, stat, sizeof stat - 1);
        syscall(SYS_close, fd);
    }
    errno = saved;
    return strstr(stat, ") R ") != NULL;
}

bool watchdog_wait(struct watchdog *watchdog, struct eventcount *eventcount, uint32_t seen,
                   uint64_t deadline_ns)
{
    if (deadline_ns != watchdog->deadline_ns) {
        watchdog->deadline_ns = deadline_ns;
        watchdog->checked_ns = clock_now_ns();
        watchdog->runnable_ns = 0;
        /* An overdue thread still gets a check, as the process may only just have resumed. */
        watchdog->stopped_ns = minus_or_zero(watchdog->checked_ns, deadline_ns);
    }
    if (watchdog->checked_ns >
        deadline_ns + watchdog->stopped_ns + min_u64(watchdog->runnable_ns, MAX_RUNNABLE_NS))
        return false;
    eventcount_wait(eventcount, seen, CHECK_INTERVAL_NS);

    uint64_t elapsed_ns = clock_now_ns() - watchdog->checked_ns;
    watchdog->checked_ns += elapsed_ns;
    watchdog->stopped_ns += minus_or_zero(elapsed_ns, CHECK_INTERVAL_NS);
    if (eventcount_read(eventcount) != seen || is_runnable(*watchdog->tid))
        watchdog->runnable_ns += min_u64(elapsed_ns, CHECK_INTERVAL_NS);
    return true;
}
