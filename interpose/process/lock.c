#include "interpose/process/lock.h"

#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "base/units.h"

/* Each look at the lock takes its cache line from the holder, and each change of holder moves the
 * pool's lines too. So a waiter backs off, which lets one thread make many calls in a row. After a
 * few microseconds it sleeps, since the holder may not be running. */
enum { FIRST_PAUSES = 16, MOST_PAUSES = 128 };

struct shim_lock_word shim_lock_word;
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
    for (unsigned pauses = FIRST_PAUSES;; pauses = min_u64(2 * pauses, 2 * MOST_PAUSES)) {
        if (pauses > MOST_PAUSES)
            sleep_a_moment();
        else
            for (unsigned i = 0; i < pauses; i++)
                relax_processor();
        if (!atomic_load_explicit(&shim_lock_word.holder, memory_order_relaxed) && shim_try_lock())
            return;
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
    if (shim_lock_word.holder != &shim_holds_lock)
        shim_lock();
    shim_is_abandoned = true;
}

void shim_lock_atfork_child(void)
{
    shim_lock_word.holder = NULL;
}
