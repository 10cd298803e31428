/* The shim's background threads, and the eventcount that they wait on. Any thread may call. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* Starts a detached thread with every signal blocked. Returns 0 or an errno value. */
int thread_start(void (*run)(void *), void *argument, const char *name);

/* Whether the caller is one of those threads. */
bool thread_is_ours(void);

/* Calls exit, as libc would have, if the program's threads have all ended by pthread_exit and only
 * the shim's keep the process alive. */
void thread_exit_if_orphaned(void);

void threads_atfork_child(void);

/* A futex-based eventcount: read it, test your condition, then wait with the value read, and no
 * signal in between is lost. Unlike a condition variable it needs no lock and is no cancellation
 * point, so it works in signal handlers and across fork. Keeps errno. */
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

/* Returns when `*flag` is false, or after `timeout_ns`. Whoever clears it signals afterwards. */
void eventcount_wait_while(struct eventcount *eventcount, const atomic_bool *flag,
                           uint64_t timeout_ns);
