/* What the programs with threads on several simulated GPUs share. Each includes this once. */
#pragma once

#include <dlfcn.h>
#include <semaphore.h>

#include "base/units.h"
#include "interpose/mempool.h"
#include "tests/shim/processes/scenario.h"
#include "tests/simgpu/simgpu.h"

enum { DEVICES = 4, CHURN_ROUNDS = 4 };

static CUcontext contexts[DEVICES];

static void use_device(int device)
{
    OK(cuInit(0));
    if (!contexts[device])
        OK(cuDevicePrimaryCtxRetain(&contexts[device], device));
    OK(cuCtxSetCurrent(contexts[device]));
}

static pthread_t start(void *(*run)(void *), intptr_t argument)
{
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, run, (void *)argument) == 0);
    return thread;
}

/* From one call stack. Each round asks for `growth` more bytes than the last. */
static NOINLINE void churn(int rounds, size_t growth)
{
    for (volatile int round = 0; round < rounds; round++)
        use_block(MIB + round * growth);
}

static void before(const char *call, void (*run)(void))
{
    ((typeof(&simgpu_before))dlsym(RTLD_DEFAULT, "simgpu_before"))(call, run);
}

static sem_t is_stuck, may_go_on;
static THREAD_LOCAL bool gets_stuck;

static void stick(void)
{
    if (!gets_stuck)
        return;
    gets_stuck = false;
    sem_post(&is_stuck);
    sem_wait(&may_go_on);
}

static void *get_stuck(void *growth)
{
    use_device(1);
    gets_stuck = true;
    while (gets_stuck) {
        churn(CHURN_ROUNDS, (size_t)growth);
        if (growth)
            mempool_trim();
    }
    return NULL;
}

/* Returns once a thread on device 1 is in the driver's call that STUCK_CALL names. */
static pthread_t start_stuck_thread(size_t growth)
{
    before(getenv("STUCK_CALL"), stick);
    pthread_t thread = start(get_stuck, (intptr_t)growth);
    sem_wait(&is_stuck);
    return thread;
}
