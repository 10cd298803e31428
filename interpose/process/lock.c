#include "interpose/process/lock.h"

#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "base/units.h"

enum { SPINS_BEFORE_SLEEP = 64 }; /* a few microseconds: by then the holder isn't running */

const volatile void *_Atomic shim_lock_holder;
atomic_bool shim_is_abandoned;
THREAD_LOCAL volatile bool shim_holds_lock;
THREAD_LOCAL volatile int shim_holds;

static void relax_processor(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#else
    __asm__ volatile("isb");
#endif
}

static void sleep_a_moment(void)
{
    struct timespec moment = {.tv_nsec = 20 * NS_PER_US};
    syscall(SYS_nanosleep, &moment, NULL); /* libc's would be a cancellation point */
}

void shim_lock_contended(void)
{
    for (unsigned spins = 1;; spins++) {
        if (!atomic_load_explicit(&shim_lock_holder, memory_order_relaxed) && shim_try_lock())
            return;
        if (spins % SPINS_BEFORE_SLEEP == 0)
            sleep_a_moment();
        else
            relax_processor();
    }
}

bool shim_pause(void)
{
    shim_unlock();
    sleep_a_moment();
    shim_lock();
    return !shim_is_abandoned;
}

void shim_lock_abandon(void)
{
    if (shim_lock_holder != &shim_holds_lock)
        shim_lock();
    shim_is_abandoned = true;
}

void shim_lock_atfork_child(void)
{
    shim_lock_holder = NULL;
}
