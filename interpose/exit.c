/* Wraps exit, _exit, quick_exit, abort and assert, to finish the trace, and so that no thread waits
 * for a CUDA call that an exit from a signal handler has interrupted. */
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
#include "trace/record/profiler/nvtx.h"
#include "trace/record/recorder.h"

enum { STATUS_MASK = 0xff, SIGNAL_STATUS_BASE = 128 };

/* Resolved at start-up, because dlsym is unsafe in a signal handler and after vfork. */
static void (*next_exit)(int), (*next_bare_exit)(int), (*next_quick_exit)(int), (*next_abort)(void);
static void (*next_assert_fail)(const char *, const char *, unsigned, const char *);

static void finish(int status, void *unused)
{
    (void)unused;
    if (status & STATUS_MASK)
        swap_explain_failure();
    if (process_is_active())
        recorder_finish(status & STATUS_MASK);
}

static void drop_tables(void)
{
    pooling_disabled = true;
    contexts_atfork_child();
    allocations_atfork_child();
}

/* A signal handler may call exit while its thread holds the shim's lock, and an atexit handler may
 * then join threads that wait for that lock. The tables may be half updated, so they are dropped as
 * after fork, and all calls, pending or new, go straight to the driver. The trace ends first: an
 * event may be half written, and until the writer passes over it, a thread that has filled the ring
 * waits with its own device's lock held. */
static void abandon_interrupted_call(int status)
{
    origin_abandon_walk();
    nvtx_abandon();
    recorder_begin_exit(); /* tensors, steps and host blocks are recorded with no lock */
    if (LIKELY(!shim_call_is_nested()))
        return;
    finish(status, NULL);
    shim_lock_abandon(drop_tables);
}

/* Also called late, if another library's constructor exits before ours has run. */
static void resolve_next(void)
{
    next_exit = lookup_next(RTLD_NEXT, "exit");
    next_bare_exit = lookup_next(RTLD_NEXT, "_exit");
    /* dlsym may pick the older quick_exit, which runs thread-local destructors. */
    next_quick_exit = dlvsym(RTLD_NEXT, "quick_exit", "GLIBC_2.24");
    next_abort = lookup_next(RTLD_NEXT, "abort");
    next_assert_fail = lookup_next(RTLD_NEXT, "__assert_fail");
}

#define NEXT(name) (next_##name ? next_##name : (resolve_next(), next_##name))

/* A preload's constructor runs before libc registers the libraries' destructors, so this handler
 * runs after them, and their frees are in the trace. */
__attribute__((constructor)) static void watch_exit(void)
{
    resolve_next();
    on_exit(finish, NULL);
}

EXPORT void exit(int status)
{
    abandon_interrupted_call(status);
    NEXT(exit)(status);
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
    NEXT(quick_exit)(status);
    __builtin_unreachable();
}

/* An uncaught std::bad_alloc ends here, which is how a C++ program runs out of memory. */
EXPORT void abort(void)
{
    finish(SIGNAL_STATUS_BASE + SIGABRT, NULL);
    NEXT(abort)();
    __builtin_unreachable();
}

/* A failed assert calls this, and libc's then calls its internal abort, not ours. */
EXPORT void __assert_fail(const char *condition, const char *file, unsigned line,
                          const char *function)
{
    finish(SIGNAL_STATUS_BASE + SIGABRT, NULL);
    NEXT(assert_fail)(condition, file, line, function);
    __builtin_unreachable();
}
