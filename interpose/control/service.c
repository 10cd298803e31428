#include "interpose/control/service.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/cancel.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/thread.h"
#include "interpose/control/exports.h"
#include "interpose/control/figures.h"
#include "interpose/control/release.h"
#include "interpose/control/sockets.h"
#include "interpose/core/state/context.h"
#include "interpose/holders/holders.h"
#include "interpose/pause/pause.h"
#include "interpose/process/process.h"
#include "trace/record/recorder.h"

/* Bounds on how often the thread wakes, whatever MEMPOOL_IDLE is. */
#define SHORTEST_TICK_NS (10 * NS_PER_MS)
#define LONGEST_TICK_NS (300 * NS_PER_MS)
#define STOP_TIMEOUT_NS (2 * NS_PER_S)

static _Atomic pid_t service_pid; /* not a flag: a vfork child shares it, and may exit */
static atomic_bool stopping, working;
static struct eventcount work_ended;

static void trim(int device, const struct control_request *request, struct control_reply *reply,
                 struct control_fds *fds)
{
    (void)fds;
    reply->trimmed.device = device;
    if (!pause_exclude())
        return; /* a pause has released the cache, or is about to */
    exports_end_dead_leases();
    reply->trimmed = release_all(device, request->trim.pinned_too);
    reply->trimmed.held_bytes -= min_u64(reply->trimmed.held_bytes, pause_moved_bytes(device));
    pause_allow();
}

static void refresh(int device, const struct control_request *request, struct control_reply *reply,
                    struct control_fds *fds)
{
    (void)device;
    (void)fds;
    reply->ticket = request->refresh.ticket;
    reply->error = recorder_refresh(request->refresh.unix_ns, &reply->ticket);
}

static request_handler *const handlers[CONTROL_KINDS] = {
    [CONTROL_TRIM] = trim,
    [CONTROL_IPC_OPEN] = exports_answer_open,
    [CONTROL_IPC_CLOSE] = exports_answer_close,
    [CONTROL_HOLDERS] = holders_answer,
    [CONTROL_FIGURES] = figures_answer,
    [CONTROL_REFRESH] = refresh,
    [CONTROL_HOLD] = pause_answer,
    [CONTROL_PAUSE] = pause_answer,
    [CONTROL_RESUME] = pause_answer,
};

/* Call before any driver call; false once the process is exiting. Call work_end either way. */
static bool work_begin(void)
{
    working = true;
    return !stopping && !shim_is_abandoned;
}

static void work_end(void)
{
    working = false;
    if (stopping)
        eventcount_signal(&work_ended);
}

static void dispatch(int device, const struct control_request *request, struct control_reply *reply,
                     struct control_fds *fds)
{
    if (!work_begin())
        reply->error = ESHUTDOWN;
    else if (request->kind < CONTROL_KINDS)
        handlers[request->kind](device, request, reply, fds);
    else
        reply->error = EOPNOTSUPP;
    work_end();
}

static void tick(void)
{
    pause_tick();
    if (!pause_exclude())
        return;
    exports_end_dead_leases();
    release_idle();
    pause_allow();
}

static void run_service(void *unused)
{
    (void)unused;
    uint64_t period_ns = settings.idle_ns / POOL_PERIODS; /* the tick divides it evenly */
    uint64_t tick_ns = max_u64(SHORTEST_TICK_NS, period_ns / (period_ns / LONGEST_TICK_NS + 1));
    for (;;) {
        uint64_t due_ns = clock_now_ns() + tick_ns;
        for (uint64_t left_ns; (left_ns = minus_or_zero(due_ns, clock_now_ns()));)
            sockets_serve(left_ns, dispatch);
        if (work_begin())
            tick();
        work_end();
        thread_exit_if_orphaned();
    }
}

void service_start(int device)
{
    HOLD_CANCELLATION();
    holders_prepare();
    if (settings.control == SWITCH_ON)
        sockets_listen(device);
    else if (settings.pool == POOL_OFF ||
             min_u64(settings.idle_ns, settings.sleep_after_ns) == OPTION_UNLIMITED)
        return;
    if (atomic_exchange(&service_pid, getpid()) == 0 &&
        thread_start(run_service, NULL, "mempool-service") != 0)
        log_error("the host has no thread to spare, so an idle cache won't be released");
}

/* The wait times out, since the service thread may need a lock that the exiting thread holds. */
static void stop(void)
{
    if (service_pid != getpid())
        return;
    pause_before_exit();
    stopping = true;
    uint64_t deadline_ns = clock_now_ns() + STOP_TIMEOUT_NS;
    for (uint32_t seen;
         seen = eventcount_read(&work_ended), working && clock_now_ns() < deadline_ns;)
        eventcount_wait(&work_ended, seen, minus_or_zero(deadline_ns, clock_now_ns()));
    pause_before_exit(); /* of one that began just now */
}

void service_stop_at_exit(void)
{
    static atomic_flag registered = ATOMIC_FLAG_INIT;
    if (!atomic_flag_test_and_set(&registered))
        atexit(stop);
}

void service_atfork_child(void)
{
    service_pid = 0;
    stopping = working = false;
    sockets_atfork_child();
    exports_atfork_child();
    holders_atfork_child();
    pause_atfork_child();
}
