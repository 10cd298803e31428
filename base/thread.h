/* Threads of ours inside someone else's process, and the eventcounts that they wait on. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* Starts a detached thread with every signal blocked. Returns 0 or an errno value. */
int thread_start(void (*run)(void *), void *argument, const char *name);

/* Whether the caller is one of those threads. */
bool thread_is_ours(void);

/* Ends the process, as libc would have, if the program's threads have all left by pthread_exit and
 * only ours keep it alive. */
void thread_exit_if_abandoned(void);

void threads_atfork_child(void);

/* A counter to sleep on. Read it, test what you wait for, then wait with the value read: a ring in
 * between is not lost. Unlike a condition variable it needs no lock and is no cancellation point,
 * so it works in signal handlers and across fork. Keeps errno. */
struct eventcount {
    _Atomic uint32_t count;
};

static inline uint32_t eventcount_read(struct eventcount *eventcount)
{
    return atomic_load(&eventcount->count);
}

void eventcount_signal(struct eventcount *eventcount);

#define EVENTCOUNT_FOREVER UINT64_MAX

/* May return early. */
void eventcount_wait(struct eventcount *eventcount, uint32_t seen, uint64_t timeout_ns);
