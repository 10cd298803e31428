#include "interpose/process/submissions.h"

#include "base/clock.h"
#include "base/thread.h"
#include "interpose/process/lock.h"

/* Far longer than a release takes. If the service thread is stuck all the same, behind work that
 * reached the driver unhooked, the program goes on. */
#define LONGEST_WAIT_NS (3 * NS_PER_S)

struct submissions submissions;
void (*_Atomic submissions_paused_wait)(void);
static atomic_uint waiting;
static struct eventcount opened;

/* False if a pause has closed it. */
static bool force_open(void)
{
    shim_lock(); /* whose holder may have live blocks unmapped; see arena_split.c */
    bool opens = !submissions_paused_wait;
    if (opens)
        submissions_open();
    shim_unlock();
    return opens;
}

void submissions_wait_at_gate(void)
{
    uint64_t deadline_ns = clock_now_ns() + LONGEST_WAIT_NS;
    waiting++;
    do {
        uint32_t seen = eventcount_read(&opened);
        uint64_t left_ns = minus_or_zero(deadline_ns, clock_now_ns());
        void (*paused_wait)(void) = submissions_paused_wait;
        if (left_ns == 0 && !paused_wait && force_open())
            break;
        bool closed = atomic_fetch_sub(&submissions.word, SUBMISSION_ENTERS) & SUBMISSIONS_CLOSED;
        if (paused_wait) {
            paused_wait();
            deadline_ns = clock_now_ns() + LONGEST_WAIT_NS;
        } else if (closed) {
            eventcount_wait(&opened, seen, left_ns);
        }
    } while (atomic_fetch_add(&submissions.word, SUBMISSION_ENTERS) & SUBMISSIONS_CLOSED);
    waiting--;
}

void submissions_close(void)
{
    submissions.word |= SUBMISSIONS_CLOSED;
}

void submissions_open(void)
{
    if (atomic_fetch_and(&submissions.word, ~SUBMISSIONS_CLOSED) & SUBMISSIONS_CLOSED)
        eventcount_signal(&opened);
}

bool submissions_are_stopped(void)
{
    return (submissions.word & (SUBMISSIONS_CLOSED | SUBMISSIONS_IN_FLIGHT)) == SUBMISSIONS_CLOSED;
}

bool submissions_are_waiting(void)
{
    return waiting > 0;
}

void submissions_atfork_child(void)
{
    submissions.word = 0;
    submissions_paused_wait = NULL;
    waiting = 0;
}
