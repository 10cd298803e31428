#include "base/thread.h"

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/macros.h"
#include "base/units.h"

struct thread_args {
    void (*run)(void *);
    void *argument;
    const char *name;
};

static THREAD_LOCAL bool ours;
static atomic_uint our_count;

static void *thread_main(void *argument)
{
    ours = true;
    struct thread_args thread_args = *(struct thread_args *)argument;
    free(argument);
    prctl(PR_SET_NAME, thread_args.name);
    our_count++;
    thread_args.run(thread_args.argument);
    our_count--;
    return NULL;
}

int thread_start(void (*run)(void *), void *argument, const char *name)
{
    struct thread_args *thread_args = malloc(sizeof *thread_args);
    if (!thread_args)
        return ENOMEM;
    *thread_args = (struct thread_args){run, argument, name};

    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    int error = pthread_create(&thread, NULL, thread_main, thread_args);
    pthread_sigmask(SIG_SETMASK, &before, NULL);

    if (error)
        free(thread_args);
    else
        pthread_detach(thread);
    return error;
}

bool thread_is_ours(void)
{
    return ours;
}

static void exit_process(void *unused)
{
    (void)unused;
    ours = false; /* it runs the program's exit handlers */
    exit(EXIT_SUCCESS);
}

/* Needs no descriptor. /proc/self/exe vanishes when the main thread ends, though that thread stays
 * in /proc/self/task; a folder's link count is its subfolders plus two. */
void thread_exit_if_orphaned(void)
{
    static atomic_bool exiting;
    char first;
    struct stat tasks;
    if (exiting || readlink("/proc/self/exe", &first, 1) >= 0 || errno != ENOENT)
        return;
    if (stat("/proc/self/task", &tasks) == 0 && tasks.st_nlink == (nlink_t)our_count + 1 + 2 &&
        !atomic_exchange(&exiting, true))
        exiting = thread_start(exit_process, NULL, "mempool-exit") == 0;
}

void threads_atfork_child(void)
{
    our_count = 0;
}

static void futex(struct eventcount *eventcount, int operation, uint32_t value,
                  const struct timespec *timeout)
{
    int saved = errno;
    syscall(SYS_futex, &eventcount->count, operation, value, timeout, NULL, 0);
    errno = saved;
}

void eventcount_signal(struct eventcount *eventcount)
{
    atomic_fetch_add(&eventcount->count, 1);
    futex(eventcount, FUTEX_WAKE_PRIVATE, INT_MAX, NULL);
}

void eventcount_wait(struct eventcount *eventcount, uint32_t seen, uint64_t timeout_ns)
{
    struct timespec timeout = {(time_t)(timeout_ns / NS_PER_S), (long)(timeout_ns % NS_PER_S)};
    futex(eventcount, FUTEX_WAIT_PRIVATE, seen, timeout_ns == EVENTCOUNT_FOREVER ? NULL : &timeout);
}

void eventcount_wait_while(struct eventcount *eventcount, const atomic_bool *flag,
                           uint64_t timeout_ns)
{
    uint64_t deadline_ns = clock_now_ns() + timeout_ns;
    for (uint32_t seen; seen = eventcount_read(eventcount), *flag && clock_now_ns() < deadline_ns;)
        eventcount_wait(eventcount, seen, minus_or_zero(deadline_ns, clock_now_ns()));
}
