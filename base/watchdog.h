/* The exit's wait for one of the shim's threads. A plain timeout would also expire while that
 * thread computes or lacks a CPU, or the process is stopped. Not for use while the program runs: it
 * may wait for 10 s, and briefly takes a descriptor. */
#pragma once

#include <sys/types.h>

#include "base/thread.h"

/* For one wait. Starts zeroed, but for `tid`. */
struct watchdog {
    const _Atomic pid_t *tid; /* of the thread waited for, which sets it with watchdog_enrol */

    /* Private. */
    uint64_t deadline_ns, checked_ns;
    uint64_t stopped_ns, runnable_ns; /* since the deadline last changed */
};

void watchdog_enrol(_Atomic pid_t *tid);

/* Like eventcount_wait, for 50 ms at most, so call it in a loop. False, without waiting, once
 * `deadline_ns` has passed. The deadline is put off by the time that the process was stopped, and
 * by up to 10 s in which the thread was runnable: it may be spinning on a lock that the caller
 * holds. Works in signal handlers, and keeps errno. */
bool watchdog_wait(struct watchdog *watchdog, struct eventcount *eventcount, uint32_t seen,
                   uint64_t deadline_ns);
