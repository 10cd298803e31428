#include "interpose/pause/transitions.h"

#include <poll.h>

#include "base/clock.h"
#include "interpose/core/quiesce.h"
#include "interpose/core/reclaim.h"
#include "interpose/core/state/capture.h"
#include "interpose/memory/nvml.h"
#include "interpose/pause/checkpoint.h"
#include "interpose/pause/evict.h"
#include "interpose/process/entry.h"
#include "interpose/process/host_memory.h"
#include "interpose/process/neighbours.h"
#include "interpose/process/process.h"
#include "trace/record/recorder.h"

#define ALLOCATIONS_TIMEOUT_NS (10 * NS_PER_S)
#define ASK_NEIGHBOURS_EVERY_NS (5 * NS_PER_S) /* each time, they lose their caches */

_Atomic enum pause_state current_state;
struct eventcount state_changed;

static atomic_bool asks_nvml; /* not in a process that has only slept */
static struct residue residues[MAX_DEVICES];
static uint64_t cache_bytes, stopped_ns;

static void set_state(enum pause_state state)
{
    current_state = state;
    eventcount_signal(&state_changed);
}

uint64_t transition_moved_bytes(int device)
{
    return devices[device].evicted_bytes + checkpoint_bytes(device);
}

static uint64_t left_bytes(int device)
{
    return residues[device].bytes - checkpoint_bytes(device);
}

static struct pause_outcome outcome_with(struct pause_problem problem)
{
    struct pause_outcome outcome = {current_state, problem, .cache_bytes = cache_bytes};
    for (int device = 0; device < MAX_DEVICES; device++) {
        outcome.moved_bytes += transition_moved_bytes(device);
        outcome.left_bytes += left_bytes(device);
    }
    return outcome;
}

static void measure_residues(void)
{
    struct residue found[MAX_DEVICES] = {0};
    struct nvml nvml = {0};
    if (asks_nvml)
        nvml_load(&nvml);
    shim_lock();
    for (const struct context *context = contexts; context; context = context->next) {
        const struct device *device = &devices[context->device];
        found[context->device] = (struct residue){
            .bytes = minus_or_zero(usage_accounted_bytes(context->device), device->evicted_bytes),
            .in_use = true,
            .is_growing = device->admitted_bytes > 0,
            .admissions = device->admissions};
    }
    shim_unlock();
    for (int device = 0; device < MAX_DEVICES; device++) {
        struct residue *residue = &found[device];
        if (residue->in_use) {
            struct usage usage = usage_query(&nvml, device, true);
            residue->is_estimate = usage.process_bytes == 0;
            residue->bytes = residue->is_estimate ? residue->bytes : usage.process_bytes;
            residue->free_bytes = usage.free_bytes;
        }
        residues[device] = *residue;
    }
}

static void record(enum event_kind kind, int device, uint64_t moved_bytes)
{
    uint64_t now_ns = clock_now_ns();
    if (residues[device].in_use)
        recorder_put(&(struct event){.kind = kind,
                                     .t_ns = now_ns,
                                     .device = device,
                                     .size = moved_bytes,
                                     .block = kind == EVENT_RESUME ? 0 : left_bytes(device),
                                     .wait_ns = kind == EVENT_RESUME ? now_ns - stopped_ns : 0});
}

/* The trace is flushed since a paused job may well be killed. */
static void enter(enum pause_state state)
{
    for (int device = 0; device < MAX_DEVICES; device++)
        record(state == PAUSE_ASLEEP ? EVENT_SLEEP : EVENT_PAUSE, device,
               transition_moved_bytes(device));
    set_state(state);
    recorder_flush();
}

void transition_prepare(void)
{
    if (!asks_nvml)
        asks_nvml = nvml_load(&(struct nvml){0});
}

/* Under the shim's lock. */
static struct pause_problem why_not_drained(void)
{
    unsigned long long id;
    for (const struct context *context = contexts; context; context = context->next) {
        CUresult fault = context->closing ? CUDA_SUCCESS : driver.cuCtxGetId(context->handle, &id);
        if (fault != CUDA_SUCCESS)
            return (struct pause_problem){REASON_DRIVER_ERROR, .status = (int32_t)fault};
    }
    return (struct pause_problem){.reason = captures_are_open()        ? REASON_CAPTURE
                                            : !driver.cuCtxRecordEvent ? REASON_NO_EVENTS
                                                                       : REASON_BUSY};
}

struct pause_outcome transition_hold(uint64_t timeout_ns, void (*wait)(void))
{
    struct pause_problem problem = {.reason = REASON_NONE};
    if (current_state == PAUSE_RUNNING) {
        cache_bytes = 0;
        shim_lock();
        set_state(PAUSE_HELD);
        submissions_paused_wait = wait;
        if (pooling_disabled || !quiesce_begin(timeout_ns)) {
            problem = why_not_drained();
            submissions_paused_wait = NULL;
            set_state(PAUSE_RUNNING);
        }
        shim_unlock();
        if (!problem.reason)
            measure_residues();
    }
    struct pause_outcome outcome = outcome_with(problem);
    outcome.host_spare_bytes = host_memory().spare_bytes;
    return outcome;
}

static void run_again(void)
{
    shim_lock();
    entry_flags &= ~ENTRY_ARENA_EVICTED;
    submissions_paused_wait = NULL;
    quiesce_end();
    set_state(PAUSE_RUNNING);
    shim_unlock();
}

/* Also returns the primary context that PyTorch would use, if there is one. */
static uint64_t held_bytes(CUcontext *primary)
{
    uint64_t bytes = 0;
    shim_lock();
    for (int device = 0; device < MAX_DEVICES; device++)
        bytes += devices[device].held_bytes;
    for (const struct context *context = contexts; context; context = context->next)
        if (context->primary && !context->closing)
            *primary = context->handle;
    shim_unlock();
    return bytes;
}

/* Allocations aren't held back yet: a thread that waited in one would keep PyTorch's lock. */
static void drop_caches(void)
{
    CUcontext primary = NULL;
    uint64_t before = held_bytes(&primary);
    if (primary && reclaim_from_framework)
        reclaim_from_framework(primary);
    reclaim_everything();
    cache_bytes = minus_or_zero(before, held_bytes(&primary));
    stopped_ns = clock_now_ns();
}

static struct pause_problem evict(enum pause_reason *why_kept)
{
    if (current_state == PAUSE_HELD)
        drop_caches();
    entry_flags |= ENTRY_ARENA_EVICTED;
    shim_lock();
    CUstreamCaptureMode mode = driver_relax();
    struct pause_problem problem = arenas_evict(why_kept);
    driver_unrelax(mode);
    shim_unlock();
    measure_residues();
    return problem;
}

static struct pause_outcome refuse(struct pause_problem problem)
{
    if (current_state == PAUSE_HELD)
        run_again();
    return outcome_with(problem);
}

/* New allocations wait, so only those that had begun can make it try again. */
static struct pause_problem take_checkpoint(void)
{
    uint64_t deadline_ns = clock_now_ns() + ALLOCATIONS_TIMEOUT_NS;
    struct pause_problem problem;
    while ((problem = checkpoint_take(residues)).reason == REASON_BUSY && !checkpoint_exists() &&
           clock_now_ns() < deadline_ns) {
        poll(NULL, 0, PAUSE_RETRY_NS / NS_PER_MS);
        measure_residues();
    }
    return problem;
}

struct pause_outcome transition_pause(bool keep_context)
{
    static struct pause_problem why_left;
    if (checkpoint_exists())
        return outcome_with(why_left);
    enum pause_reason why_kept;
    struct pause_problem problem = evict(&why_kept);
    if (problem.reason)
        return refuse(problem);
    if (keep_context)
        why_left = (struct pause_problem){.reason = why_kept ? why_kept : REASON_KEEP_CONTEXT};
    else
        why_left = take_checkpoint();
    struct pause_outcome outcome = outcome_with(why_left);
    if (pause_is_futile(&outcome))
        return refuse(why_left);
    enter(PAUSE_PAUSED);
    return outcome_with(why_left);
}

struct pause_outcome transition_sleep(void)
{
    enum pause_reason why_kept;
    struct pause_problem problem = evict(&why_kept);
    bool has_moved = outcome_with(problem).moved_bytes > 0;
    if (!problem.reason && !has_moved)
        problem.reason = why_kept;
    if (!has_moved)
        return refuse(problem);
    enter(PAUSE_ASLEEP);
    return outcome_with(problem);
}

/* Whether another process under the shim may have given cache back (rule 4). */
static bool ask_neighbours(void)
{
    static uint64_t next_ns;
    if (settings.control == SWITCH_OFF || clock_now_ns() < next_ns)
        return false;
    next_ns = clock_now_ns() + ASK_NEIGHBOURS_EVERY_NS;
    bool released = false;
    for (int device = 0; device < MAX_DEVICES; device++)
        if (transition_moved_bytes(device) > 0)
            released |= neighbours_trim(device, devices[device].uuid, 0);
    return released;
}

static struct pause_problem restore_checkpoint(bool force, bool arenas_too)
{
    struct pause_problem problem = {.reason = REASON_NONE};
    if (!checkpoint_exists())
        return problem;
    if (!force)
        problem = checkpoint_check_room(arenas_too);
    return problem.reason ? problem : checkpoint_restore();
}

static struct pause_problem restore_all(bool force)
{
    struct pause_problem problem = restore_checkpoint(force, true);
    if (problem.reason)
        return problem;
    shim_lock();
    CUstreamCaptureMode mode = driver_relax();
    problem = arenas_restore();
    driver_unrelax(mode);
    shim_unlock();
    return problem;
}

struct pause_outcome transition_resume(bool force)
{
    struct pause_problem problem = {.reason = REASON_NONE};
    if (current_state == PAUSE_RUNNING || current_state == PAUSE_HELD)
        return refuse(problem);
    uint64_t moved[MAX_DEVICES];
    for (int device = 0; device < MAX_DEVICES; device++)
        moved[device] = transition_moved_bytes(device);
    problem = restore_all(force);
    if (problem.reason == REASON_GPU_FULL && ask_neighbours())
        problem = restore_all(force);
    if (problem.reason)
        return outcome_with(problem);

    struct pause_outcome outcome = {.state = PAUSE_RUNNING};
    for (int device = 0; device < MAX_DEVICES; device++) {
        record(EVENT_RESUME, device, moved[device]);
        outcome.moved_bytes += moved[device];
    }
    run_again();
    arenas_free_host_copies();
    return outcome;
}

struct pause_outcome transition_thaw(void)
{
    struct pause_problem problem = restore_checkpoint(false, false);
    if (!problem.reason && current_state == PAUSE_PAUSED)
        set_state(PAUSE_ASLEEP);
    return current_state == PAUSE_HELD ? refuse(problem) : outcome_with(problem);
}

void transitions_atfork_child(void)
{
    current_state = PAUSE_RUNNING;
    entry_flags &= ~ENTRY_ARENA_EVICTED;
    checkpoint_atfork_child();
    evict_atfork_child();
}
