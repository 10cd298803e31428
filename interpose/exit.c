/* Each way out of the process that runs any of our code: the trace is finished, and nothing is left
 * waiting for a call that the exit has interrupted. */
#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/macros.h"
#include "interpose/core/allocations.h"
#include "interpose/cuda/driver/next.h"
#include "interpose/process/process.h"
#include "interpose/swap/swap.h"
#include "trace/record/recorder.h"

enum { STATUS_MASK = 0xff, SIGNAL_STATUS_BASE = 128 };

/* Looked up ahead, because these are called from signal handlers and after vfork. */
static void (*next_exit)(int);
static void (*next_bare_exit)(int);
static void (*next_quick_exit)(int);
static void (*next_abort)(void);
static void (*next_assert_fail)(const char *, const char *, unsigned, const char *);

static void finish(int status, void *unused)
{
    (void)unused;
    if (status & STATUS_MASK)
        swap_explain_failure();
    if (process_is_active())
        recorder_finish(status & STATUS_MASK);
}

/* A signal handler may exit while its thread holds what other threads wait for, and an exit handler
 * may then join those. The tables can be half changed, so they are forgotten as after a fork: calls
 * that are under way find nothing of theirs and go to the driver, as all new ones do. The trace
 * ends now, since an event may be half put. */
static void abandon_interrupted_call(int status)
{
    origin_abandon_walk();
    if (LIKELY(!shim_call_is_nested()))
        return;
    shim_lock_abandon();
    pooling_disabled = true;
    contexts_atfork_child();
    allocations_atfork_child();
    shim_unlock();
    finish(status, NULL);
}

/* By version: the older quick_exit, which dlsym may pick, runs thread-local destructors. */
static void *find_quick_exit(void)
{
    return dlvsym(RTLD_NEXT, "quick_exit", "GLIBC_2.24");
}

/* A preload's constructor runs before libc registers the libraries' destructors, so this handler
 * runs after them, and their frees are in the trace. */
__attribute__((constructor)) static void watch_exit(void)
{
    next_exit = lookup_next(RTLD_NEXT, "exit");
    next_bare_exit = lookup_next(RTLD_NEXT, "_exit");
    next_quick_exit = find_quick_exit();
    next_abort = lookup_next(RTLD_NEXT, "abort");
    next_assert_fail = lookup_next(RTLD_NEXT, "__assert_fail");
    on_exit(finish, NULL);
}

EXPORT void exit(int status)
{
    abandon_interrupted_call(status);
    if (!next_exit)
        next_exit = lookup_next(RTLD_NEXT, "exit");
    next_exit(status);
    __builtin_unreachable();
}

EXPORT void _exit(int status)
{
    finish(status, NULL);
    if (next_bare_exit)
        next_bare_exit(status);
    for (;;)
        syscall(SYS_exit_group, status);
}

EXPORT void _Exit(int status)
{
    _exit(status);
}

EXPORT void quick_exit(int status)
{
    abandon_interrupted_call(status);
    finish(status, NULL);
    if (!next_quick_exit)
        next_quick_exit = find_quick_exit();
    next_quick_exit(status);
    __builtin_unreachable();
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

/* What a failed assert calls. libc's goes on to its own abort, not to ours. */
EXPORT void __assert_fail(const char *condition, const char *file, unsigned line,
                          const char *function)
{
    finish(SIGNAL_STATUS_BASE + SIGABRT, NULL);
    if (!next_assert_fail)
        next_assert_fail = lookup_next(RTLD_NEXT, "__assert_fail");
    next_assert_fail(condition, file, line, function);
    __builtin_unreachable();
}
