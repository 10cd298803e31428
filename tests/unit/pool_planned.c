/* MEMPOOL_PLAN=auto, on a job shaped like training. pool_random.c checks that blocks never overlap.
 */
#include "pool/policy.h"
#include "tests/unit/pool_device.h"

enum { LAYERS = 12, BATCH = 128, SETTLING_STEPS = 16 };

struct job {
    struct bench *bench;
    struct block *moments[LAYERS], *gradients[LAYERS], *output;
    bool keeps_output, keeps_gradients; /* into the next step's forward pass */
    bool runs_ahead;                    /* the device is idle only as a step begins */
    uint64_t large, planned;
};

static struct block *tensor(struct job *job, uint64_t size)
{
    struct block *block = take(job->bench, size);
    job->bench->device.busy |= job->runs_ahead;
    job->large += size > 64 * KIB;
    job->planned += block->planned;
    return block;
}

static void drop(struct job *job, struct block **block)
{
    if (*block)
        give_in_use(job->bench, *block);
    *block = NULL;
}

static uint64_t weight_bytes(unsigned layer)
{
    return (3 + layer % 5) * 1100 * KIB;
}

static uint64_t activation_bytes(unsigned layer, uint64_t batch)
{
    return batch * (700 + layer * 37 % 11 * 190) * KIB;
}

static void forward(struct job *job, uint64_t batch, struct block **saved)
{
    for (unsigned i = 0; i < LAYERS; i++) {
        struct block *scratch = tensor(job, activation_bytes(i + 3, batch) / 3);
        struct block *norm = tensor(job, 512);
        saved[i] = tensor(job, activation_bytes(i, batch));
        drop(job, &scratch);
        drop(job, &norm);
    }
}

static void drop_all(struct job *job, struct block **blocks)
{
    for (unsigned i = 0; i < LAYERS; i++)
        drop(job, &blocks[i]);
}

static void update(struct job *job)
{
    for (unsigned i = 0; i < LAYERS; i++) {
        if (!job->moments[i])
            job->moments[i] = tensor(job, 2 * weight_bytes(i));
        give_in_use(job->bench, tensor(job, weight_bytes(i) + 512));
    }
    if (!job->keeps_gradients)
        drop_all(job, job->gradients);
}

static void pass(struct job *job, uint64_t batch)
{
    struct block *saved[LAYERS];
    forward(job, batch, saved);
    struct block *output = tensor(job, batch * 900 * KIB);
    drop(job, &job->output);
    job->output = output;
    if (job->keeps_gradients)
        drop_all(job, job->gradients);
    for (unsigned i = LAYERS; i-- > 0;) {
        struct block *flowing = tensor(job, activation_bytes(i, batch));
        if (!job->gradients[i])
            job->gradients[i] = tensor(job, weight_bytes(i));
        drop(job, &saved[i]);
        drop(job, &flowing);
    }
    if (!job->keeps_output)
        drop(job, &job->output);
}

static void train(struct job *job, unsigned steps, uint64_t batch, unsigned passes)
{
    for (unsigned i = 0; i < steps * passes; i++) {
        job->bench->device.busy &= !job->runs_ahead;
        pass(job, batch);
        if ((i + 1) % passes == 0)
            update(job);
        assert_null(pool_check(job->bench->pool));
    }
}

static void evaluate(struct job *job, unsigned batches)
{
    for (unsigned i = 0; i < batches; i++) {
        struct block *saved[LAYERS];
        forward(job, BATCH / 2, saved);
        drop_all(job, saved);
    }
}

static struct job start(void **state)
{
    struct bench *bench = *state;
    bench->options.plan = PLAN_AUTO;
    struct job job = {.bench = bench_start(bench, POOL_ARENA)};
    for (unsigned i = 0; i < LAYERS; i++)
        tensor(&job, weight_bytes(i));
    return job;
}

static unsigned driver_calls(const struct job *job)
{
    const struct device *device = &job->bench->device;
    return device->acquires + device->releases + device->waits;
}

static void expect_settled(struct job *job, uint64_t batch, unsigned passes)
{
    struct device *device = &job->bench->device;
    unsigned calls = driver_calls(job);
    job->large = job->planned = device->budget.peak_live_bytes = 0;
    train(job, 4, batch, passes);
    assert_int_equal(job->planned, job->large);
    assert_int_equal(driver_calls(job), calls);
    uint64_t peak = device->budget.peak_live_bytes;
    assert_in_range(device->held_bytes, peak, peak + peak / 100);
}

static void settle(struct job *job)
{
    train(job, SETTLING_STEPS, BATCH, 1);
    expect_settled(job, BATCH, 1);
}

static void a_fixed_step_settles_within_one_percent_with_no_driver_call(void **state)
{
    struct job job = start(state);
    settle(&job);
}

static void a_block_may_outlive_the_birth_of_its_successor(void **state)
{
    struct job job = start(state);
    job.keeps_output = true;
    settle(&job);
}

static void gradients_may_live_into_the_next_step(void **state)
{
    struct job job = start(state);
    job.keeps_gradients = true;
    settle(&job);
}

static void a_shorter_step_and_an_evaluation_pass_use_the_plans_memory(void **state)
{
    struct job job = start(state);
    settle(&job);
    unsigned calls = driver_calls(&job);
    train(&job, 1, BATCH / 3, 1);
    evaluate(&job, 5);
    train(&job, 2, BATCH, 1);
    expect_settled(&job, BATCH, 1);
    assert_int_equal(driver_calls(&job), calls);
}

static void a_new_shape_gets_a_new_plan(void **state)
{
    struct job job = start(state);
    settle(&job);
    train(&job, 3 * SETTLING_STEPS, BATCH + 9, 1);
    expect_settled(&job, BATCH + 9, 1);
}

static void passes_that_add_up_gradients_are_one_step(void **state)
{
    struct job job = start(state);
    train(&job, 3 * SETTLING_STEPS, BATCH, 8);
    expect_settled(&job, BATCH, 8);
}

static void a_loop_that_builds_something_up_is_no_step(void **state)
{
    struct job job = start(state);
    for (int layer = 0; layer < 200; layer++) {
        struct block *scratch = tensor(&job, 40 * MIB);
        tensor(&job, 3 * MIB);
        drop(&job, &scratch);
    }
    assert_int_equal(job.planned, 0);
}

static void a_plan_comes_back_after_a_trim(void **state)
{
    struct job job = start(state);
    settle(&job);
    pool_trim(job.bench->pool);
    assert_true(job.bench->device.held_bytes < job.bench->device.budget.peak_live_bytes / 4);
    settle(&job);
}

static void a_plan_is_taken_up_with_little_room_to_spare(void **state)
{
    struct job job = start(state);
    train(&job, 2, BATCH, 1);
    struct device *device = &job.bench->device;
    uint64_t peak = device->budget.peak_live_bytes;
    device->foreign_bytes = device->budget.capacity_bytes - peak - peak / 50 - 32 * MIB;
    job.bench->pool->options.reserve_percent = 0;
    settle(&job);
}

static void a_device_that_is_idle_once_a_step_is_enough(void **state)
{
    struct job job = start(state);
    train(&job, 1, BATCH, 1);
    job.runs_ahead = job.keeps_output = true;
    settle(&job);
}

static void a_device_that_is_never_idle_is_not_waited_for_and_bounds_the_growth(void **state)
{
    struct job job = start(state);
    train(&job, 2, BATCH, 1);
    struct device *device = &job.bench->device;
    uint64_t before = device->held_bytes;
    device->busy = true;
    train(&job, SETTLING_STEPS, BATCH, 1);
    assert_int_equal(device->waits, 0);
    assert_in_range(device->held_bytes, before, before + before / 5);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        BENCH_TEST(a_fixed_step_settles_within_one_percent_with_no_driver_call),
        BENCH_TEST(a_block_may_outlive_the_birth_of_its_successor),
        BENCH_TEST(gradients_may_live_into_the_next_step),
        BENCH_TEST(a_shorter_step_and_an_evaluation_pass_use_the_plans_memory),
        BENCH_TEST(a_new_shape_gets_a_new_plan),
        BENCH_TEST(passes_that_add_up_gradients_are_one_step),
        BENCH_TEST(a_loop_that_builds_something_up_is_no_step),
        BENCH_TEST(a_plan_comes_back_after_a_trim),
        BENCH_TEST(a_plan_is_taken_up_with_little_room_to_spare),
        BENCH_TEST(a_device_that_is_idle_once_a_step_is_enough),
        BENCH_TEST(a_device_that_is_never_idle_is_not_waited_for_and_bounds_the_growth),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
