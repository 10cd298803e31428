#include "tests/simgpu/queue.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "tests/simgpu/memory.h"

#define POLL_NS (200 * NS_PER_US) /* how often the device thread looks at unfinished work */

static struct operation *oldest;
static uint64_t last_number, pass;
static pthread_cond_t progress = PTHREAD_COND_INITIALIZER;
static pthread_cond_t work_waiting = PTHREAD_COND_INITIALIZER;

bool queue_is_finished(uint64_t number)
{
    for (const struct operation *op = oldest; op && op->number <= number; op = op->next)
        if (op->number == number)
            return false;
    return true;
}

bool queue_is_empty(void)
{
    return !oldest;
}

static bool is_legacy(const struct operation *op)
{
    return op->stream == op->ctx->legacy_stream;
}

static bool is_blocking(const struct operation *op)
{
    return op->stream && !(op->stream->flags & CU_STREAM_NON_BLOCKING);
}

/* Whether something that this pass has left unfinished comes first. */
static bool must_wait(const struct operation *op)
{
    CUcontext ctx = op->ctx;
    return ctx->fence_pass == pass || (op->joins_context && ctx->any_pass == pass) ||
           (op->stream && op->stream->busy_pass == pass) ||
           (is_legacy(op) && ctx->blocking_pass == pass) ||
           (is_blocking(op) && ctx->legacy_pass == pass) || !queue_is_finished(op->after_number);
}

static void leave_unfinished(const struct operation *op)
{
    op->ctx->any_pass = pass;
    if (op->stream)
        op->stream->busy_pass = pass;
    if (op->fences_context)
        op->ctx->fence_pass = pass;
    if (is_legacy(op))
        op->ctx->legacy_pass = pass;
    if (is_blocking(op))
        op->ctx->blocking_pass = pass;
}

static void fill(const struct operation *op)
{
    char *to = (char *)op->to;
    if (op->bytes == 0)
        return;
    memcpy(to, &op->value, op->width);
    for (uint64_t done = op->width; done < op->bytes; done *= 2)
        memcpy(to + done, to, min_u64(done, op->bytes - done));
}

static bool can_touch(const struct operation *op, uint64_t addr)
{
    if (memory_is_usable(op->is_kernel ? op->ctx : NULL, op->ctx->device, addr, op->bytes) &&
        !(addr == op->to && memory_is_read_only(addr, op->bytes)))
        return true;
    op->ctx->fault = CUDA_ERROR_ILLEGAL_ADDRESS;
    return false;
}

/* Returns whether the operation is over. Memory is checked now, not when it was submitted, so
 * that unmapping or releasing it too early is a fault. */
static bool execute(const struct operation *op)
{
    switch (op->kind) {
    case OP_FILL:
        if (can_touch(op, op->to))
            fill(op);
        return true;
    case OP_THROUGH: {
        struct operation copy = *op;
        copy.bytes = 2 * sizeof(uint64_t);
        copy.to = 0;
        if (!can_touch(&copy, op->to))
            return true;
        copy = (struct operation){OP_COPY,   ((uint64_t *)op->to)[0], ((uint64_t *)op->to)[1],
                                  op->bytes, .is_kernel = true,       .ctx = op->ctx};
        return execute(&copy);
    }
    case OP_COPY:
        if ((op->to_pageable || can_touch(op, op->to)) &&
            (op->from_pageable || can_touch(op, op->from)))
            memmove((void *)op->to, (void *)op->from, op->bytes);
        return true;
    case OP_SPIN:
        return !can_touch(op, op->from) || atomic_load((atomic_uint *)op->from) != 0;
    case OP_FREE:
        allocation_destroy(allocation_at(op->to));
        return true;
    default:
        return op->function == NULL;
    }
}

static bool is_due(struct operation *op)
{
    if (op->delay_ns == 0)
        return true;
    uint64_t now_ns = clock_now_ns();
    if (op->due_ns == 0)
        op->due_ns = now_ns + op->delay_ns;
    return now_ns >= op->due_ns;
}

static void retire(struct operation **link)
{
    struct operation *op = *link;
    *link = op->next;
    op->ctx->unfinished--;
    if (op->stream)
        object_drop(op->stream);
    free(op->staged);
    free(op);
    pthread_cond_broadcast(&progress);
}

/* Runs all that can run, and returns a host function whose turn it is, if any. */
static struct operation *advance(void)
{
    struct operation *host_call = NULL;
    pass++;
    for (struct operation **link = &oldest, *op; (op = *link);) {
        bool ready = !must_wait(op) && is_due(op);
        if (op->ctx->fault || (ready && execute(op))) {
            retire(link);
            continue;
        }
        if (ready && op->kind == OP_HOST)
            host_call = op;
        leave_unfinished(op);
        link = &op->next;
    }
    return host_call;
}

static void call_host(struct operation *op)
{
    struct operation call = *op;
    pthread_mutex_unlock(&sim_lock);
    call.function(call.user);
    pthread_mutex_lock(&sim_lock);
    if (!queue_is_finished(call.number))
        op->function = NULL;
}

static void *run_device(void *unused)
{
    pthread_setname_np(pthread_self(), "simgpu");
    pthread_mutex_lock(&sim_lock);
    for (;;) {
        struct operation *host_call = advance();
        if (host_call) {
            call_host(host_call);
        } else if (oldest) {
            pthread_mutex_unlock(&sim_lock);
            nanosleep(&(struct timespec){.tv_nsec = POLL_NS}, NULL);
            pthread_mutex_lock(&sim_lock);
        } else {
            pthread_cond_wait(&work_waiting, &sim_lock);
        }
    }
    return unused;
}

static void wake_device(void)
{
    static bool started;
    if (!started) {
        sigset_t all, before;
        pthread_t thread;
        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, &before);
        if (pthread_create(&thread, NULL, run_device, NULL) != 0)
            die("pthread_create", "failed");
        pthread_detach(thread);
        pthread_sigmask(SIG_SETMASK, &before, NULL);
        started = true;
    }
    pthread_cond_signal(&work_waiting);
}

uint64_t queue_submit(CUcontext ctx, CUstream stream, const struct operation *operation)
{
    uint64_t number = ++last_number;
    if (!oldest && operation->kind == OP_MARK)
        return number;

    struct operation *op = zalloc(sizeof *op), **link = &oldest;
    *op = *operation;
    op->ctx = ctx;
    op->stream = stream;
    op->number = number;
    op->next = NULL;
    if (op->kind == OP_FILL || op->kind == OP_COPY)
        op->delay_ns += config.delay_ns;
    if (stream) {
        object_hold(stream);
        stream->last_number = number;
    }
    while (*link)
        link = &(*link)->next;
    *link = op;
    ctx->unfinished++;

    advance();
    if (oldest)
        wake_device();
    return number;
}

void queue_wait(uint64_t number)
{
    while (!queue_is_finished(number))
        pthread_cond_wait(&progress, &sim_lock);
}

void queue_wait_context(CUcontext ctx)
{
    queue_wait(queue_submit(ctx, NULL, &(struct operation){.joins_context = true}));
}

static bool has_users(CUcontext owner, uint64_t until_number)
{
    for (const struct operation *op = oldest; op && op->number <= until_number; op = op->next)
        if (!owner || context_reaches(op->ctx, owner))
            return true;
    return false;
}

void queue_wait_users(CUcontext owner)
{
    for (uint64_t until_number = last_number; has_users(owner, until_number);)
        pthread_cond_wait(&progress, &sim_lock);
}

void queue_abandon(CUcontext ctx)
{
    for (struct operation **link = &oldest; *link;) {
        if ((*link)->ctx == ctx)
            retire(link);
        else
            link = &(*link)->next;
    }
}
