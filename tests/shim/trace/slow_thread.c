/* A preload that holds up the thread named SLOW_THREAD, when it first reads the clock. SLOW_WAY is
 * "busy" for over a second, "spinning" or "blocked" for ever, "late" to outlast one timeout and go
 * on, or "stopped", which stops the whole process meanwhile. */
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "base/macros.h"
#include "base/units.h"

static uint64_t now_ns(void)
{
    struct timespec now;
    syscall(SYS_clock_gettime, CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
}

static void compute_for(uint64_t duration_ns)
{
    for (uint64_t start_ns = now_ns(); now_ns() - start_ns < duration_ns;)
        continue;
}

static void hold_up(const char *way)
{
    if (strcmp(way, "busy") == 0) {
        compute_for(1500 * NS_PER_MS);
    } else if (strcmp(way, "spinning") == 0) {
        compute_for(UINT64_MAX);
    } else if (strcmp(way, "blocked") == 0) {
        pause(); /* it takes no signal */
    } else if (strcmp(way, "late") == 0) {
        usleep(1100000);
        compute_for(500 * NS_PER_MS);
    } else if (strcmp(way, "stopped") == 0) {
        compute_for(100 * NS_PER_MS);
        kill(getpid(), SIGSTOP);
        compute_for(100 * NS_PER_MS);
    }
}

EXPORT int clock_gettime(clockid_t clock, struct timespec *now)
{
    static _Atomic bool done;
    char name[16] = "";
    prctl(PR_GET_NAME, name);
    if (strncmp(name, "mempool-", strlen("mempool-")) == 0 && !done) {
        const char *thread = getenv("SLOW_THREAD"), *way = getenv("SLOW_WAY");
        if (thread && way && strcmp(name, thread) == 0) {
            done = true;
            hold_up(way);
        }
    }
    return (int)syscall(SYS_clock_gettime, clock, now);
}
