/* mempool pause and mempool resume: make a running job give its GPUs back, and go on. */
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "tools/launch/job.h"
#include "tools/output/json.h"

#define ANSWER_NS (10 * NS_PER_S)
#define MOVE_NS (1200 * NS_PER_S) /* the driver's checkpoint of several full GPUs takes minutes */

static uint64_t timeout_ns = PAUSE_DEFAULT_TIMEOUT_NS;
static bool keep_context, force;

static bool is_in(const struct member *member, enum pause_state state)
{
    return !member->error && member->reply.pause.state == state;
}

static void ask(struct member *members, size_t count, enum control_kind kind, uint64_t drain_ns,
                uint64_t patience_ns)
{
    struct control_request request = {
        .kind = kind, .pause = {min_u64(drain_ns / NS_PER_MS, UINT32_MAX), keep_context, force}};
    job_ask(members, count, request, drain_ns + patience_ns);
    for (struct member *member = members; member < members + count; member++)
        if (!member->error && (member->reply.pause.state >= PAUSE_STATES ||
                               member->reply.pause.problem.reason >= PAUSE_REASONS))
            member->error = EPROTO;
}

static void log_failure(const struct member *member, const char *what)
{
    if (member->error == ETIMEDOUT)
        log_error("process %u doesn't answer; is it stopped?", member->pid);
    else if (member->error == ESRCH || member->error == ECONNRESET || member->error == ESHUTDOWN)
        log_error("process %u has ended", member->pid);
    else if (member->error)
        log_error("process %u %s: %s", member->pid, what, strerror(member->error));
    else
        log_error("process %u %s: %s", member->pid, what,
                  pause_explain(&member->reply.pause.problem).text);
}

/* Lets go of the members that this command stopped. `was_held` is by member. */
static void undo(const struct job *job, const bool *was_held)
{
    struct job stopped = {0};
    for (size_t i = 0; i < job->count; i++)
        if (was_held[i] && !job->items[i].error)
            *ARRAY_PUSH(&stopped) = job->items[i];
    ask(stopped.items, stopped.count, CONTROL_RESUME, 0, MOVE_NS);
    FOR_EACH (member, &stopped)
        if (!member->error && !is_in(member, PAUSE_RUNNING))
            log_failure(member, "stays paused");
    free(stopped.items);
}

/* All or none: a rank that is held keeps another's collective from finishing. */
static bool hold(struct job *job, bool *was_held)
{
    uint64_t deadline_ns = clock_now_ns() + timeout_ns;
    for (uint64_t attempt = 1;; attempt++) {
        uint64_t left_ns = minus_or_zero(deadline_ns, clock_now_ns());
        uint64_t drain_ns =
            min_u64(pause_attempt_ns(attempt), max_u64(left_ns, pause_attempt_ns(1)));
        ask(job->items, job->count, CONTROL_HOLD, drain_ns, ANSWER_NS);
        const struct member *failed = NULL;
        for (size_t i = 0; i < job->count; i++) {
            const struct member *member = &job->items[i];
            was_held[i] = is_in(member, PAUSE_HELD);
            if (member->error || (!failed && is_in(member, PAUSE_RUNNING)))
                failed = member;
        }
        if (!failed)
            break;
        undo(job, was_held);
        if (failed->error || failed->reply.pause.problem.reason == REASON_DRIVER_ERROR ||
            clock_now_ns() >= deadline_ns) {
            log_failure(failed, "can't pause, and the job goes on");
            return false;
        }
        poll(NULL, 0, PAUSE_RETRY_NS / NS_PER_MS);
    }
    for (size_t i = 0; i < job->count; i++)
        was_held[i] |= is_in(&job->items[i], PAUSE_ASLEEP); /* it is about to be paused too */
    return true;
}

static bool all_fit_the_host(const struct job *job)
{
    uint64_t bytes = 0, spare_bytes = UINT64_MAX;
    FOR_EACH (member, job) {
        bytes += member->reply.pause.left_bytes;
        spare_bytes = min_u64(spare_bytes, member->reply.pause.host_spare_bytes);
    }
    return bytes <= spare_bytes;
}

static bool all_are_paused(const struct job *job)
{
    FOR_EACH (member, job) {
        if (!is_in(member, PAUSE_PAUSED) || pause_is_futile(&member->reply.pause)) {
            log_failure(member, "can't pause, and the job goes on");
            return false;
        }
    }
    return true;
}

/* The arenas watch the host's memory as they move, but a checkpoint can't be stopped. So unless all
 * fit, the checkpoints go one by one, and each sees what the others have taken. */
static bool move_out(struct job *job)
{
    bool in_turn = job->count > 1 && !keep_context && !all_fit_the_host(job);
    keep_context |= in_turn;
    ask(job->items, job->count, CONTROL_PAUSE, timeout_ns, MOVE_NS);
    keep_context &= !in_turn;
    if (!all_are_paused(job))
        return false;
    for (size_t i = 0; in_turn && i < job->count; i++)
        ask(&job->items[i], 1, CONTROL_PAUSE, timeout_ns, MOVE_NS);
    return all_are_paused(job);
}

static void print_json(const struct job *job, uint64_t took_ns)
{
    json_t *processes = json_array();
    FOR_EACH (member, job) {
        const struct pause_outcome *outcome = &member->reply.pause;
        if (!member->error)
            json_push(
                processes,
                json_pack(
                    "{s:o, s:s, s:o, s:o, s:o, s:s?}", "pid", json_u64(member->pid), "state",
                    pause_state_words[outcome->state], "moved_bytes",
                    json_u64(outcome->moved_bytes), "cache_bytes", json_u64(outcome->cache_bytes),
                    "left_bytes", json_u64(outcome->left_bytes), "reason",
                    outcome->problem.reason ? pause_reason_words[outcome->problem.reason] : NULL));
    }
    json_print(json_pack("{s:o, s:o}", "processes", processes, "took_ns", json_u64(took_ns)));
}

static void print_paused(const struct member *member)
{
    const struct pause_outcome *outcome = &member->reply.pause;
    printf("Process %u is paused: moved %s to the host and released %s of cache; %s is left on the "
           "GPU\n",
           member->pid, format_size(outcome->moved_bytes).text,
           format_size(outcome->cache_bytes).text,
           outcome->left_bytes ? format_size(outcome->left_bytes).text : "nothing");
    if (outcome->problem.reason)
        printf("  because %s\n", pause_explain(&outcome->problem).text);
}

static int run_pause(const struct invocation *invocation)
{
    struct job job;
    uint64_t start_ns = clock_now_ns();
    bool paused = job_find("pause", invocation, &job), complete = true;
    bool *was_held = must_calloc(job.count + 1, sizeof *was_held);
    paused = paused && hold(&job, was_held);
    if (paused && !(paused = move_out(&job)))
        undo(&job, was_held);
    FOR_EACH (member, &job) {
        complete &= pause_is_complete(&member->reply.pause);
        if (paused && !invocation->json)
            print_paused(member);
    }
    if (paused && invocation->json)
        print_json(&job, clock_now_ns() - start_ns);
    free(was_held);
    free(job.items);
    return !paused ? STATUS_BAD_INPUT : complete ? STATUS_OK : STATUS_FAILED_CHECK;
}

static int print_resumed(const struct member *member, bool json)
{
    const struct pause_outcome *outcome = &member->reply.pause;
    if (!is_in(member, PAUSE_RUNNING)) {
        log_failure(member, "stays paused");
        if (!member->error && outcome->problem.reason == REASON_ROOM_UNKNOWN)
            log_error("if you know that the GPU has room, use mempool resume --force %u",
                      member->pid);
        return member->error ? STATUS_BAD_INPUT : STATUS_FAILED_CHECK;
    }
    if (!json)
        printf("Process %u is running: brought back %s\n", member->pid,
               outcome->moved_bytes ? format_size(outcome->moved_bytes).text : "nothing");
    return STATUS_OK;
}

/* Processes that share a GPU go one by one, so that each sees what the others have taken. */
static int run_resume(const struct invocation *invocation)
{
    struct job job;
    uint64_t start_ns = clock_now_ns(), status = STATUS_BAD_INPUT;
    if (job_find("resume", invocation, &job)) {
        status = STATUS_OK;
        for (size_t i = 0, at_once = job.shares_a_gpu ? 1 : job.count; i < job.count; i++) {
            if (i % at_once == 0)
                ask(job.items + i, at_once, CONTROL_RESUME, 0, MOVE_NS);
            status = max_u64(status, print_resumed(&job.items[i], invocation->json));
        }
        if (invocation->json)
            print_json(&job, clock_now_ns() - start_ns);
    }
    free(job.items);
    return (int)status;
}

const struct command pause_command = {
    .name = "pause",
    .operands = "PID...",
    .summary = "make a running job give its GPUs back, until `resume`",
    .description =
        "Holds back the GPU work of these processes and their descendants, such as a launcher's "
        "ranks, and moves their GPU memory to the host. That is fastest under --pool arena; the "
        "driver's checkpoint takes the rest where it safely can. Exits 1 if the job is paused but "
        "some memory had to stay, and 2 if it couldn't pause and goes on.",
    .takes = TAKES_JSON,
    .flags =
        (const struct flag[]){
            {"keep-context", 0, ARGUMENT_NONE, &keep_context,
             .help = "move only the arena, without the driver's checkpoint"},
            {"timeout", 0, ARGUMENT_DURATION, &timeout_ns,
             .help = "how long to try for running work and graph captures to end (default 30s)"},
            {0},
        },
    .run = run_pause,
};

const struct command resume_command = {
    .name = "resume",
    .operands = "PID...",
    .summary = "bring a paused job's memory back, and let it go on",
    .description = "Undoes `mempool pause` for these processes and their descendants, and wakes "
                   "those that sleep. Exits 1 if one stays paused because its GPU is too full; "
                   "make room and run it again.",
    .takes = TAKES_JSON,
    .flags =
        (const struct flag[]){
            {"force", 0, ARGUMENT_NONE, &force,
             .help = "don't check for room first; if there is none, the driver may lose the job"},
            {0},
        },
    .run = run_resume,
};
