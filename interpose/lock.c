#include "interpose/lock.h"

#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "base/units.h"

/* Adaptive: it is held for tens of nanoseconds, so spinning beats sleeping. */
pthread_mutex_t shim_mutex = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;

void shim_pause(void)
{
    struct timespec moment = {.tv_nsec = 50 * NS_PER_US};
    shim_unlock();
    syscall(SYS_nanosleep, &moment, NULL); /* libc's would be a cancellation point */
    shim_lock();
}

void shim_lock_forget_parent(void)
{
    shim_mutex = (pthread_mutex_t)PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
}
