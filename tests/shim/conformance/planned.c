/* MEMPOOL_PLAN=auto, whose plan comes from another thread. */
#include <sys/wait.h>
#include <unistd.h>

#include "tests/shim/conformance/support/case.h"

#define PLANNED "arena plan own-process"

enum { MOST_STEPS = 2000, SETTLING_STEPS = 10 };

struct step {
    CUdeviceptr first, second, last;
};

/* Best fit can't put `last` where `first` was, so it leaves a hole that a plan doesn't. */
static struct step begin_step(void)
{
    struct step step = {.first = device_block(8 * MIB)};
    step.second = device_block(6 * MIB);
    return step;
}

static void end_step(struct step *step)
{
    OK(cuMemFree(step->first));
    step->last = device_block(10 * MIB);
    OK(cuMemsetD32(step->last, NEW_WORD, 10 * MIB / sizeof(uint32_t)));
    expect_filled(step->last, 10 * MIB, NEW_WORD);
    OK(cuMemFree(step->second));
    OK(cuMemFree(step->last));
}

static bool step_is_planned(void)
{
    struct step step = begin_step();
    end_step(&step);
    return step.last < step.first + 8 * MIB && step.first < step.last + 10 * MIB;
}

static void settle(void)
{
    for (int i = 0, planned = 0; i < MOST_STEPS && planned < SETTLING_STEPS; i++) {
        planned = step_is_planned() ? planned + 1 : 0;
        sleep_ns(NS_PER_MS);
    }
    EXPECT(step_is_planned());
}

CASE(a_settled_plan_maps_nothing_and_holds_only_the_peak, PLANNED " simulated")
{
    uint64_t before = driver_bytes(0);
    settle();
    uint64_t maps = driver_calls("cuMemMap");
    settle();
    EXPECT_EQ(driver_calls("cuMemMap"), maps);
    EXPECT_EQ(driver_bytes(0) - before, 16 * MIB);
}

CASE(a_slot_is_not_handed_out_while_it_is_live, PLANNED)
{
    settle();
    struct step kept = begin_step();
    OK(cuMemsetD32(kept.first, OLD_WORD, 8 * MIB / sizeof(uint32_t)));
    OK(cuMemFree(kept.second));
    for (int i = 0; i < SETTLING_STEPS; i++)
        step_is_planned();
    expect_filled(kept.first, 8 * MIB, OLD_WORD);
    OK(cuMemFree(kept.first));
    settle();
}

CASE(a_slot_is_reused_only_behind_its_last_kernel, PLANNED)
{
    settle();
    struct step step = begin_step();
    OK(launch_fill(&gpu.kernels, gpu.stream, step.first, 8 * MIB, OLD_WORD, SLOW_NS));
    end_step(&step);
    OK(cuCtxSynchronize());
}

CASE(a_plan_gives_its_memory_to_a_trim_and_comes_back, PLANNED " simulated")
{
    uint64_t before = driver_bytes(0);
    settle();
    mempool_trim();
    EXPECT_EQ(driver_bytes(0), before);
    settle();
}

CASE(a_fork_or_a_contexts_end_may_come_while_a_plan_is_made, PLANNED " simulated")
{
    for (int steps = 20; steps < 26; steps++) { /* the first plan starts at the 65th block */
        struct gpu other = gpu_create(0);
        for (int i = 0; i < steps; i++)
            step_is_planned();
        pid_t child = fork();
        if (child == 0)
            _exit(0);
        int status = -1;
        waitpid(child, &status, 0);
        EXPECT_EQ(status, 0);
        OK(cuCtxDestroy(other.ctx));
    }
    OK(cuCtxSetCurrent(gpu.ctx));
}
