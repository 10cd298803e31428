/* Finishes the trace on each way out of the process that runs any of our code. */
#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/macros.h"
#include "interpose/lookup.h"
#include "interpose/process.h"
#include "interpose/swap/swap.h"
#include "trace/recorder.h"

enum { STATUS_MASK = 0xff, SIGNAL_STATUS_BASE = 128 };

/* Looked up ahead, because _exit and abort are called from signal handlers and after vfork. */
static void (*next_exit)(int);
static void (*next_abort)(void);

static void finish(int status, void *unused)
{
    (void)unused;
    if (status & STATUS_MASK)
        swap_explain_failure();
    if (process_is_active())
        recorder_finish(status & STATUS_MASK);
}

/* A preload's constructor runs before libc registers the libraries' destructors, so this handler
 * runs after them, and their frees are in the trace. */
__attribute__((constructor)) static void watch_exit(void)
{
    next_exit = lookup_next(RTLD_NEXT, "_exit");
    next_abort = lookup_next(RTLD_NEXT, "abort");
    on_exit(finish, NULL);
}

EXPORT void _exit(int status)
{
    finish(status, NULL);
    if (next_exit)
        next_exit(status);
    for (;;)
        syscall(SYS_exit_group, status);
}

EXPORT void _Exit(int status)
{
    _exit(status);
}

/* An uncaught C++ exception ends here, which is how a C++ program runs out of memory. */
EXPORT void abort(void)
{
    finish(SIGNAL_STATUS_BASE + SIGABRT, NULL);
    if (!next_abort)
        next_abort = lookup_next(RTLD_NEXT, "abort");
    next_abort();
    __builtin_unreachable();
}
