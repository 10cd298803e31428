/* Feeds the recorder a week of a leaking training job, the same every time, in a moment. It
 * has the recorder built in, so that it can choose its events' times. With an argument, it
 * then goes on for a moment and is killed. */
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "trace/catalog.h"
#include "trace/record/recorder.h"

enum { STEPS = 2016, LINES = 12, LEAKING_LINE = 7, STEPS_PER_LEAK = 20, SPIKING_STEP = 1200 };

#define STEP_NS (300 * NS_PER_S)

static uint64_t now_ns;
static uint32_t stacks[LINES];

static void put(enum event_kind kind, uint64_t addr, uint64_t size, uint32_t stack)
{
    now_ns += NS_PER_MS;
    recorder_put(&(struct event){
        .kind = kind, .t_ns = now_ns, .addr = addr, .size = size, .block = size, .stack = stack});
}

static uint32_t stack_at(uint32_t function, uint32_t line)
{
    struct python_frame frame = {function, 100 + line};
    return catalog_add_stack(&process_catalog, catalog_add_python(&process_catalog, &frame, 1), 0);
}

static void run_step(int step, unsigned *seed)
{
    uint64_t base = (uint64_t)(step + 1) * LINES * GIB, sizes[LINES];
    for (int line = 0; line < LINES; line++) {
        sizes[line] = (1 + rand_r(seed) % 1000) * (step == SPIKING_STEP ? MIB : KIB);
        put(EVENT_ALLOC, base + line * GIB, sizes[line], stacks[line]);
    }
    for (int line = 0; line < LINES; line++)
        if (line != LEAKING_LINE || step % STEPS_PER_LEAK)
            put(EVENT_FREE, base + line * GIB, sizes[line], 0);
    put(EVENT_STEP, 0, 0, 0);
}

/* With a stack that the trace hasn't defined, and time for the writer even on a busy machine. */
static void leak_and_die(uint32_t function)
{
    enum { BLOCKS = 5, PAUSE_US = 100000 };
    recorder_flush();
    uint32_t stack = stack_at(function, LINES);
    for (int block = 0; block < BLOCKS; block++) {
        now_ns += NS_PER_S;
        put(EVENT_ALLOC, KIB + block, 1, stack);
        recorder_flush();
        usleep(PAUSE_US);
    }
    usleep(BLOCKS * PAUSE_US);
    raise(SIGKILL);
}

int main(int count, __attribute__((unused)) char **arguments)
{
    struct options options;
    struct option_error error;
    if (!options_from_environment(&options, &error)) {
        log_error("%s", error.text);
        return 2;
    }
    recorder_start(&options);
    uint32_t function = catalog_add_function(&process_catalog, "train.py", "step");
    for (uint32_t line = 0; line < LINES; line++)
        stacks[line] = stack_at(function, line);

    unsigned seed = 1;
    uint64_t start_ns = clock_now_ns();
    for (int step = 0; step < STEPS; step++) {
        now_ns = start_ns + step * STEP_NS;
        run_step(step, &seed);
    }
    if (count > 1)
        leak_and_die(function);
    recorder_finish(0);
    return 0;
}
