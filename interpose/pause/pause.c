#include "interpose/pause/pause.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>

#include "base/cancel.h"
#include "base/clock.h"
#include "base/log.h"
#include "interpose/pause/checkpoint.h"
#include "interpose/pause/transitions.h"
#include "interpose/process/lock.h"
#include "interpose/process/process.h"
#include "interpose/process/submissions.h"

/* The command follows a hold with a pause as soon as every rank is held, unless it was killed. */
#define HOLD_GRACE_NS (2 * NS_PER_S)
#define SLEEP_DRAIN_NS (50 * NS_PER_MS) /* enough for an idle device to complete an event */
#define ROOM_POLL_NS (500 * NS_PER_MS)

/* Whose turn it is to change the state. It comes before the shim's lock. */
static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
static uint64_t hold_ends_ns;

/* Counts resumes, so that a thread can tell whether the pause is one that it asked for. */
static _Atomic uint64_t pause_number = 1;
static THREAD_LOCAL uint64_t own_pause_number;

enum pause_state pause_state(void)
{
    return current_state;
}

uint64_t pause_moved_bytes(int device)
{
    return transition_moved_bytes(device);
}

/* A signal handler that used CUDA or exited in the middle of a step would wait for itself. */
static sigset_t take_turn(void)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_mutex_lock(&turn);
    return before;
}

static void end_turn(const sigset_t *signals)
{
    if (current_state == PAUSE_RUNNING)
        pause_number++;
    pthread_mutex_unlock(&turn);
    pthread_sigmask(SIG_SETMASK, signals, NULL);
}

/* For the rest of the enclosing block. */
#define TAKE_TURN()      \
    HOLD_CANCELLATION(); \
    __attribute__((cleanup(end_turn), unused)) sigset_t signals_ = take_turn()

bool pause_exclude(void)
{
    if (pthread_mutex_trylock(&turn) != 0)
        return false;
    if (!checkpoint_exists())
        return true;
    pthread_mutex_unlock(&turn);
    return false;
}

void pause_allow(void)
{
    pthread_mutex_unlock(&turn);
}

/* The thread that paused the process may be the only one that would ever resume it. */
static bool may_wake(void)
{
    return current_state == PAUSE_ASLEEP ||
           (current_state == PAUSE_PAUSED && own_pause_number == pause_number);
}

static void try_to_wake(void)
{
    static uint64_t explained_number;
    TAKE_TURN();
    if (!may_wake())
        return;
    struct pause_problem problem = transition_resume(false).problem;
    if (problem.reason && explained_number != pause_number)
        log_error("waiting to bring memory back from the host: %s", pause_explain(&problem).text);
    if (problem.reason)
        explained_number = pause_number;
}

/* Returns when the process runs again. */
static void pause_wait(void)
{
    int saved_errno = errno;
    while (!shim_is_abandoned) {
        uint32_t seen = eventcount_read(&state_changed);
        if (may_wake())
            try_to_wake();
        if (current_state == PAUSE_RUNNING)
            break;
        eventcount_wait(&state_changed, seen, ROOM_POLL_NS);
    }
    if (shim_is_abandoned)
        submissions_paused_wait = NULL;
    errno = saved_errno;
}

static struct pause_outcome hold_and_pause(uint64_t timeout_ns, bool keep_context)
{
    struct pause_outcome held = transition_hold(timeout_ns, pause_wait);
    return held.problem.reason ? held : transition_pause(keep_context);
}

void pause_answer(int device, const struct control_request *request, struct control_reply *reply,
                  struct control_fds *fds)
{
    (void)device, (void)fds;
    uint64_t timeout_ns = request->pause.timeout_ms * NS_PER_MS;
    if (request->kind != CONTROL_RESUME)
        transition_prepare();
    TAKE_TURN();
    if (request->kind == CONTROL_HOLD) {
        hold_ends_ns = clock_now_ns() + timeout_ns + HOLD_GRACE_NS;
        reply->pause = transition_hold(timeout_ns, pause_wait);
    } else if (request->kind == CONTROL_PAUSE) {
        reply->pause = hold_and_pause(timeout_ns, request->pause.keep_context);
    } else {
        reply->pause = transition_resume(request->pause.force);
    }
}

static struct pause_outcome try_to_pause_self(uint64_t timeout_ns, bool keep_context)
{
    TAKE_TURN();
    struct pause_outcome outcome = hold_and_pause(timeout_ns, keep_context);
    if (outcome.state == PAUSE_PAUSED)
        own_pause_number = pause_number;
    return outcome;
}

struct pause_outcome pause_self(bool keep_context)
{
    HOLD_CANCELLATION();
    transition_prepare();
    uint64_t deadline_ns = clock_now_ns() + PAUSE_DEFAULT_TIMEOUT_NS;
    struct pause_outcome outcome;
    for (uint64_t attempt = 1;; attempt++) {
        uint64_t left_ns = minus_or_zero(deadline_ns, clock_now_ns());
        outcome = try_to_pause_self(min_u64(pause_attempt_ns(attempt), left_ns), keep_context);
        if (outcome.state == PAUSE_PAUSED || outcome.problem.reason != REASON_BUSY || left_ns == 0)
            break;
        poll(NULL, 0, PAUSE_RETRY_NS / NS_PER_MS);
    }
    if (outcome.state != PAUSE_PAUSED)
        log_error("the process can't pause: %s", pause_explain(&outcome.problem).text);
    else if (!pause_is_complete(&outcome))
        log_info("some memory stays on the GPU: %s", pause_explain(&outcome.problem).text);
    return outcome;
}

struct pause_outcome pause_resume_self(void)
{
    TAKE_TURN();
    struct pause_outcome outcome = transition_resume(false);
    if (outcome.problem.reason)
        log_error("the process can't resume: %s", pause_explain(&outcome.problem).text);
    return outcome;
}

static void fall_asleep(void)
{
    static bool explained;
    if (transition_hold(SLEEP_DRAIN_NS, pause_wait).problem.reason)
        return;
    struct pause_outcome outcome =
        submissions_are_waiting() ? transition_resume(false) : transition_sleep();
    if (outcome.problem.reason && !explained)
        log_error("the idle process can't sleep: %s", pause_explain(&outcome.problem).text);
    explained |= outcome.problem.reason != REASON_NONE;
}

/* After a failed attempt too, a whole MEMPOOL_SLEEP_AFTER passes before the next. */
static bool has_been_idle(void)
{
    static uint64_t submitted, since_ns;
    uint64_t now_ns = clock_now_ns();
    bool is_idle = since_ns && current_state == PAUSE_RUNNING && submissions_none_since(submitted);
    bool is_due = is_idle && now_ns - since_ns >= settings.sleep_after_ns;
    if (!is_idle || is_due) {
        submitted = submissions_snapshot();
        since_ns = now_ns;
    }
    return is_due;
}

void pause_tick(void)
{
    bool is_due = settings.sleep_after_ns != OPTION_UNLIMITED && has_been_idle();
    if (!is_due && current_state != PAUSE_HELD)
        return;
    TAKE_TURN();
    if (current_state == PAUSE_HELD && clock_now_ns() > hold_ends_ns)
        transition_resume(false);
    else if (current_state == PAUSE_RUNNING && is_due)
        fall_asleep();
}

static struct pause_problem thaw(void)
{
    TAKE_TURN();
    return transition_thaw().problem;
}

void pause_before_exit(void)
{
    for (bool explained = false; current_state != PAUSE_RUNNING && !shim_is_abandoned;
         explained = true) {
        uint32_t seen = eventcount_read(&state_changed);
        struct pause_problem problem = thaw();
        if (!problem.reason || problem.reason == REASON_DRIVER_ERROR)
            return;
        if (!explained)
            log_error("the paused process needs its context back to exit, and is waiting: %s",
                      pause_explain(&problem).text);
        eventcount_wait(&state_changed, seen, ROOM_POLL_NS);
    }
}

void pause_atfork_child(void)
{
    turn = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    transitions_atfork_child();
}
