#include "interpose/process/lock.h"

#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/units.h"

/* Each look at the lock takes its cache line from the holder, and each change of holder moves the
 * pool's lines too. So a waiter backs off, which lets one thread make many calls in a row. After a
 * few microseconds it sleeps, since the holder may not be running. */
enum { FIRST_PAUSES = 16, MOST_PAUSES = 128 };

#define ABANDON_WAIT_NS NS_PER_S

struct shim_locks shim_locks;
atomic_bool shim_is_abandoned;
THREAD_LOCAL volatile bool shim_holds_lock;
THREAD_LOCAL volatile int shim_holds;
THREAD_LOCAL bool shim_holds_all;
THREAD_LOCAL struct spin_lock *shim_single_lock = shim_locks.locks;

/* The holder of a lock that shim_lock_abandon has left. Only shim_lock takes such a lock over, as
 * the state can be dropped only under all locks. */
static const char orphaned;
static void (*_Atomic drop_abandoned_state)(void);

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

/* Takes the lock if its holder is NULL or `also_from`, and sets `*was` to which. */
static bool try_take(struct spin_lock *lock, const void *also_from, const volatile void **was)
{
    *was = atomic_load_explicit(&lock->holder, memory_order_relaxed);
    return (!*was || *was == also_from) &&
           atomic_compare_exchange_strong(&lock->holder, was, &shim_holds_lock);
}

/* Waits a little, the longer the more often it has. */
static void back_off(unsigned *pauses)
{
    if (*pauses > MOST_PAUSES)
        sleep_a_moment();
    else
        for (unsigned i = 0; i < *pauses; i++)
            relax_processor();
    *pauses = min_u64(2 * *pauses, 2 * MOST_PAUSES);
}

void shim_lock_contended(void)
{
    const volatile void *was;
    for (unsigned pauses = FIRST_PAUSES;
         back_off(&pauses), !try_take(shim_single_lock, NULL, &was);) {
        if (UNLIKELY(was == &orphaned)) {
            shim_lock();
            shim_unlock_all();
        }
    }
}

static void finish_abandoning(void)
{
    shim_is_abandoned = true;
    drop_abandoned_state();
}

/* False at the deadline, with some of the locks held. */
ALWAYS_INLINE bool lock_all(uint64_t deadline_ns)
{
    shim_holds_lock = true;
    atomic_signal_fence(memory_order_seq_cst);
    bool found_orphan = false;
    /* `last` may be read only once the first is held. */
    for (unsigned index = 0; index == 0 || index <= shim_locks.last; index++) {
        const volatile void *was;
        for (unsigned pauses = FIRST_PAUSES;
             UNLIKELY(!try_take(&shim_locks.locks[index], &orphaned, &was)); back_off(&pauses))
            if (deadline_ns != UINT64_MAX && clock_now_ns() > deadline_ns)
                return false;
        found_orphan |= was == &orphaned;
    }
    shim_holds_all = true;
    if (UNLIKELY(found_orphan))
        finish_abandoning();
    return true;
}

void shim_lock(void)
{
    lock_all(UINT64_MAX);
}

void shim_unlock_all(void)
{
    shim_holds_all = false;
    for (unsigned index = shim_locks.last + 1; index-- > 0;)
        atomic_store_explicit(&shim_locks.locks[index].holder, NULL, memory_order_release);
}

void shim_lock_switch(int device)
{
    if (device == NO_DEVICE) {
        shim_unlock();
        shim_lock();
        return;
    }
    struct spin_lock *next = &shim_locks.locks[shim_locks.index_of[device]];
    shim_unlock();
    shim_single_lock = next;
    shim_lock_any();
}

void shim_locks_add(int device)
{
    if (shim_locks.has_had_context[device])
        return;
    bool is_first = !memchr(shim_locks.has_had_context, true, MAX_DEVICES);
    shim_locks.has_had_context[device] = true;
    if (is_first)
        return;
    shim_locks.locks[shim_locks.last + 1].holder = &shim_holds_lock;
    shim_locks.index_of[device] = ++shim_locks.last;
}

/* The lock that falls out of use stays among all, since a thread may still take it to read. */
void shim_locks_merge(int device, int other)
{
    uint8_t kept = shim_locks.index_of[device], merged = shim_locks.index_of[other];
    for (int i = 0; i < MAX_DEVICES; i++)
        if (shim_locks.index_of[i] == merged)
            shim_locks.index_of[i] = kept;
}

bool shim_pause(void)
{
    shim_unlock();
    sleep_a_moment();
    shim_lock();
    return !shim_is_abandoned;
}

static void orphan_own_locks(void)
{
    for (struct spin_lock *lock = shim_locks.locks; lock < shim_locks.locks + MAX_DEVICES; lock++)
        if (lock->holder == &shim_holds_lock)
            lock->holder = &orphaned;
}

/* Keeping its locks while it takes the rest would break the lock order. Another lock's holder may
 * be waiting for this thread, in the driver, the profiler or malloc. Then the state is left for
 * whoever next needs an orphaned lock. */
void shim_lock_abandon(void (*drop_state)(void))
{
    drop_abandoned_state = drop_state;
    orphan_own_locks();
    if (lock_all(clock_now_ns() + ABANDON_WAIT_NS)) {
        finish_abandoning();
        shim_unlock();
    } else {
        shim_is_abandoned = true;
        orphan_own_locks();
    }
}

void shim_lock_atfork_child(void)
{
    memset(&shim_locks, 0, sizeof shim_locks);
    shim_single_lock = shim_locks.locks;
}
