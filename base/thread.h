/* Threads of ours inside someone else's process, and the bells that they wait on. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* Starts a detached thread with every signal blocked. Returns 0 or an errno value. */
int thread_start(void (*run)(void *), void *argument, const char *name);

/* Whether the caller is one of those threads. */
bool thread_is_ours(void);

/* Ends the process, as libc would have, if the program's threads have all left by pthread_exit and
 * only the `ours` threads keep it alive. */
void thread_exit_if_abandoned(int ours);

/* A counter to sleep on. Read it, test what you wait for, then wait with the value read: a ring in
 * between is not lost. Unlike a condition variable it needs no lock and is no cancellation point,
 * so it works in signal handlers and across fork. Keeps errno. */
struct bell {
    _Atomic uint32_t rings;
};

static inline uint32_t bell_read(struct bell *bell)
{
    return atomic_load(&bell->rings);
}

void bell_ring(struct bell *bell);

#define BELL_FOREVER UINT64_MAX

/* May return early. */
void bell_wait(struct bell *bell, uint32_t seen, uint64_t timeout_ns);
