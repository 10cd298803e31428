/* The model of pool_random.c, which is just lists, and the backend that holds a pool to it. Backend
 * calls fail at random, and those that may drop the lock run other operations meanwhile. */
#pragma once

#include <stdlib.h>

#include "base/macros.h"
#include "tests/unit/pool_device.h"

enum { CONTEXTS = 2, MAX_LIVE = 48, MAX_HAZARDS = 256 };
enum { MAX_SCRIPT = 24, LONGEST_LIFE = MAX_LIVE / 2 };

struct context {
    struct pool *pool;
    struct block *live[MAX_LIVE + 1]; /* one more for an allocation that was interrupted */
    size_t live_count;
    struct range hazards[MAX_HAZARDS]; /* the latest frees that work may outlast, by serial */
    uint64_t serial, ordered_serial, finished_serial;
    uint64_t label, label_serial; /* the work that `finished` was last asked about */
};

static struct model {
    struct device device;
    struct context contexts[CONTEXTS];
    struct options options;
    uint64_t now_ns;
    uint64_t idle_percent; /* of frees */
    unsigned short random[3];
    bool interrupting, disturbed; /* the latter: this operation met a fault or another thread */

    struct {
        uint64_t size, life;
    } script[MAX_SCRIPT];
    uint64_t script_length, position, stray_one_in;
    struct block *dying[LONGEST_LIFE]; /* by when they were made */
    void (*plan)(void *argument);      /* that another thread is making */
    void *plan_argument;
} model;

static uint64_t below(uint64_t bound)
{
    return (uint64_t)(erand48(model.random) * (double)bound);
}

static void operate(void); /* one random operation; the test defines it */

static void let_another_thread_in(void)
{
    if (model.interrupting || below(model.options.plan ? model.stray_one_in : 4))
        return;
    bool may_not_wait = model.device.may_not_wait;
    model.interrupting = true;
    model.device.may_not_wait = false;
    operate();
    model.device.may_not_wait = may_not_wait;
    model.interrupting = false;
    model.disturbed = true;
}

static struct device *unreliable_device(void)
{
    if (below(50) == 0) {
        model.device.fault = below(2) ? POOL_NO_MEMORY : DRIVER_FAULT;
        model.disturbed = true;
    }
    return &model.device;
}

static void expect_unused(const struct context *context, struct range range, uint64_t safe_serial)
{
    for (size_t i = 0; i < context->live_count; i++)
        if (overlap(range, (struct range){context->live[i]->addr, context->live[i]->bytes}))
            fail_msg("a live block was handed out again or given back");
    for (uint64_t i = 0; i < min_u64(context->serial - safe_serial, MAX_HAZARDS); i++)
        if (overlap(range, context->hazards[(context->serial - i) % MAX_HAZARDS]))
            fail_msg("memory that work may touch was handed out or unmapped");
}

static int model_acquire(void *user, uint64_t size, uint64_t *addr)
{
    (void)user;
    let_another_thread_in();
    return device_acquire(unreliable_device(), size, addr);
}

static void model_release(void *user, uint64_t addr, uint64_t size)
{
    expect_unused(user, (struct range){addr, size}, ((struct context *)user)->serial);
    device_release(&model.device, addr, size);
    let_another_thread_in();
}

static int model_barrier(void *user)
{
    struct context *context = user;
    int status = device_barrier(unreliable_device());
    if (status == POOL_OK)
        context->ordered_serial = context->serial;
    return status == POOL_OK ? POOL_OK : DRIVER_FAULT;
}

static uint64_t model_free_bytes(void *user, uint64_t *took_ns)
{
    (void)user;
    let_another_thread_in();
    return device_look(&model.device, took_ns);
}

static int model_reserve(void *user, uint64_t size, uint64_t *addr)
{
    (void)user;
    return device_fault(unreliable_device()) ? DRIVER_FAULT
                                             : device_reserve(&model.device, size, addr);
}

static int model_map(void *user, uint64_t addr, uint64_t size)
{
    (void)user;
    assert_int_equal((addr | size) % DRIVER_PAGE_BYTES, 0);
    if (!model.options.plan)
        let_another_thread_in();
    return device_map(unreliable_device(), addr, size);
}

static int model_unmap(void *user, uint64_t addr, uint64_t size)
{
    if (!model.options.plan)
        let_another_thread_in();
    expect_unused(user, (struct range){addr, size}, ((struct context *)user)->finished_serial);
    return device_fault(unreliable_device()) ? DRIVER_FAULT
                                             : device_unmap(&model.device, addr, size);
}

static void finish_work(struct context *context, uint64_t serial)
{
    context->finished_serial = max_u64(context->finished_serial, serial);
    context->ordered_serial = max_u64(context->ordered_serial, serial);
}

/* The device is stuck, or one label behind, or idle. */
static uint64_t model_finished(void *user, uint64_t epoch)
{
    struct context *context = user;
    uint64_t progress = below(3), earlier = context->label;
    if (progress > 0)
        finish_work(context, progress == 1 ? context->label_serial : context->serial);
    context->label = epoch;
    context->label_serial = context->serial;
    return progress == 0 ? 0 : progress == 1 ? earlier : epoch;
}

static int model_drain(void *user)
{
    uint64_t serial = ((struct context *)user)->serial;
    device_drain(&model.device);
    let_another_thread_in();
    if (device_fault(unreliable_device()))
        return DRIVER_FAULT;
    finish_work(user, serial);
    return POOL_OK;
}

static void finish_plan(void)
{
    if (model.plan)
        model.plan(model.plan_argument);
    model.plan = NULL;
}

static bool model_run_apart(void *user, void (*run)(void *), void *argument)
{
    (void)user;
    assert_false(model.device.may_not_wait); /* no allocation drops the lock for this */
    let_another_thread_in();
    if (model.plan || below(10) == 0)
        return false;
    model.plan = run;
    model.plan_argument = argument;
    return true;
}

/* The thread that is mapping is the one that was interrupted. */
static bool model_pause(void *user)
{
    (void)user;
    assert_true(model.interrupting);
    model.disturbed = true;
    model.device.may_not_wait = false;
    return false;
}

/* A live block that lost its memory shows when the pool is next checked. */
static int model_split(void *user, struct range chunk, const struct range *kept, size_t count)
{
    (void)user;
    if (device_fault(unreliable_device()))
        return DRIVER_FAULT;
    uint64_t foreign_bytes = model.device.foreign_bytes;
    model.device.foreign_bytes = 0;
    device_unmap(&model.device, chunk.addr, chunk.bytes);
    for (size_t i = 0; i < count; i++)
        assert_int_equal(device_map(&model.device, kept[i].addr, kept[i].bytes), POOL_OK);
    model.device.foreign_bytes = foreign_bytes;
    return POOL_OK;
}

static const struct pool_backend model_backend = {
    model_acquire, model_release,  model_barrier, model_free_bytes, model_reserve, model_map,
    model_unmap,   model_finished, model_drain,   model_run_apart,  model_pause,   model_split,
};
