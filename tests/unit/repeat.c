/* Finding the step in programs of known shape, and finding none where there is none. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdlib.h>

#include "pool/steps/repeat.h"

enum { SEEDS = 30, MAX_LIVE = 1 << 14 };

struct job {
    int steps;
    int layers, more_layers; /* each step has up to that many more, at random */
    int evaluate_every;
    bool has_stacks, trains, sizes_vary;
};

/* Runs blocks through a detector, freeing the newest first. */
struct program {
    struct repeat *repeat;
    const struct job *job;
    unsigned short seed[3];
    uint64_t allocs, live_bytes, depth;
    struct {
        uint64_t size, born;
    } live[MAX_LIVE];
    uint64_t begun, begun_above_base, base_bytes;
};

static uint64_t below(struct program *program, uint64_t limit)
{
    return (uint64_t)nrand48(program->seed) % limit;
}

enum { BACKWARD = 1000 };

static void push(struct program *program, uint64_t origin, uint64_t size)
{
    bool known = program->job->has_stacks;
    struct repeat_alloc alloc = {known ? origin : 0, size, program->live_bytes,
                                 known && origin >= BACKWARD};
    if (repeat_alloc(program->repeat, &alloc)) {
        program->begun++;
        program->begun_above_base += program->live_bytes > program->base_bytes;
    }
    program->live[program->depth].size = size;
    program->live[program->depth++].born = ++program->allocs;
    program->live_bytes += size;
}

static void pop_to(struct program *program, uint64_t depth)
{
    while (program->depth > depth) {
        program->live_bytes -= program->live[--program->depth].size;
        repeat_free(program->repeat, program->allocs - program->live[program->depth].born);
    }
}

static void temporaries(struct program *program, uint64_t origin, int count, uint64_t size)
{
    uint64_t depth = program->depth;
    for (int i = 0; i < count; i++)
        push(program, origin + i, size);
    pop_to(program, depth);
}

static void pass(struct program *program, uint64_t origin, bool trains)
{
    const struct job *job = program->job;
    uint64_t base = program->depth, size = job->sizes_vary ? 1 + below(program, 1000) : 1000;
    uint64_t layers = job->layers + below(program, job->more_layers + 1);
    for (int i = 0; i < 3; i++)
        push(program, origin + i, size);
    for (uint64_t layer = 0; layer < layers; layer++) {
        temporaries(program, origin + 10, 3, size);
        push(program, origin + 20, size);
        pop_to(program, program->depth - !trains);
    }
    temporaries(program, origin + 30, 5, size);
    for (uint64_t layer = 0; trains && layer < layers; layer++) {
        temporaries(program, BACKWARD, 4, size);
        pop_to(program, program->depth - 1);
    }
    temporaries(program, BACKWARD + 10, trains ? 2 : 0, size);
    pop_to(program, base);
}

static void run_job(struct program *program, unsigned short seed)
{
    const struct job *job = program->job;
    *program = (struct program){program->repeat, job, .seed = {seed}};
    for (int weight = 0; weight < 4 * job->layers; weight++)
        push(program, 900 + weight % 4, 5000);
    program->base_bytes = program->live_bytes;
    for (int step = 1; step <= job->steps; step++) {
        pass(program, 100, job->trains);
        if (job->evaluate_every && step % job->evaluate_every == 0)
            for (int batch = 0; batch < 3; batch++)
                pass(program, 200, false);
    }
}

static void assert_steps_found(struct job job)
{
    static struct program program;
    for (int seed = 0; seed < SEEDS; seed++) {
        program.repeat = repeat_create();
        program.job = &job;
        run_job(&program, seed);
        struct repeat_found found;
        assert_true(repeat_pick_anchor(program.repeat, &found));
        assert_in_range(found.steps, job.steps - 1, job.steps);

        repeat_rewind(program.repeat);
        run_job(&program, seed);
        assert_int_equal(program.begun + found.unanchored_steps, found.steps);
        assert_true(job.evaluate_every || job.more_layers || program.begun_above_base == 0);
        repeat_destroy(program.repeat);
    }
}

static void a_step_is_not_one_of_its_layers(void **state)
{
    (void)state;
    for (int stacks = 0; stacks < 2; stacks++) {
        assert_steps_found((struct job){5, 12, .has_stacks = stacks, .trains = true});
        assert_steps_found((struct job){40, 24, .has_stacks = stacks});
    }
}

static void sizes_may_vary(void **state)
{
    (void)state;
    for (int stacks = 0; stacks < 2; stacks++)
        assert_steps_found(
            (struct job){30, 12, .has_stacks = stacks, .trains = true, .sizes_vary = true});
}

static void an_inner_loop_may_vary_in_length(void **state)
{
    (void)state;
    assert_steps_found((struct job){60, 20, 80, .has_stacks = true, .trains = true});
}

static void a_step_is_not_an_epoch(void **state)
{
    (void)state;
    assert_steps_found(
        (struct job){200, 6, .evaluate_every = 20, .has_stacks = true, .trains = true});
}

static void random_requests_have_no_step(void **state)
{
    (void)state;
    static struct program program;
    enum { PROGRAMS = 300 };
    int found = 0;
    for (int seed = 0; seed < PROGRAMS; seed++) {
        program = (struct program){repeat_create(), &(struct job){.has_stacks = seed % 3},
                                   .seed = {seed}};
        uint64_t origins = 1 + below(&program, 40), allocs = 50 << below(&program, 9);
        while (program.allocs < allocs) {
            push(&program, below(&program, origins), 1 + below(&program, 1 << 20));
            pop_to(&program, program.depth - below(&program, 1 + (program.depth > 3 ? 3 : 0)));
        }
        found += repeat_pick_anchor(program.repeat, &(struct repeat_found){0});
        repeat_destroy(program.repeat);
    }
    assert_in_range(found, 0, PROGRAMS / 100); /* a few do repeat for a while, by chance */
}

static void a_step_with_more_call_sites_than_are_kept_is_found(void **state)
{
    (void)state;
    enum { SITES = 100000, STEPS = 4 };
    struct repeat *repeat = repeat_create();
    for (uint64_t i = 0; i < SITES * STEPS; i++) {
        repeat_alloc(repeat, &(struct repeat_alloc){.origin = 1 + i % SITES, .size = 1});
        repeat_free(repeat, 0);
    }
    struct repeat_found found;
    assert_true(repeat_pick_anchor(repeat, &found));
    assert_int_equal(found.steps, STEPS);
    assert_int_equal(found.allocs_per_step, SITES);
    repeat_destroy(repeat);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_step_is_not_one_of_its_layers),
        cmocka_unit_test(sizes_may_vary),
        cmocka_unit_test(an_inner_loop_may_vary_in_length),
        cmocka_unit_test(a_step_is_not_an_epoch),
        cmocka_unit_test(random_requests_have_no_step),
        cmocka_unit_test(a_step_with_more_call_sites_than_are_kept_is_found),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
