/* What the programs here share. Each includes this once. */
#pragma once

#include <cuda.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>
#include <unistd.h>

#include "base/macros.h"
#include "tests/shim/processes/check.h"

enum { THREADS = 4, LOAD_PAUSE_US = 200 };
enum { FIRST_SIZE = 1001, SECOND_SIZE = 1002, LOAD_SIZE = 1003 };
enum { FLUSH_US = 250000 }; /* by then the writer has written what it had */

static CUcontext ctx;

static void start_cuda(void)
{
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&ctx, 0));
    OK(cuCtxSetCurrent(ctx));
}

static void use_block(size_t size)
{
    CUdeviceptr block;
    OK(cuMemAlloc(&block, size));
    OK(cuMemFree(block));
}

static pthread_t loaders[THREADS];
static atomic_bool stop_load;
static atomic_long load_count;

static void *make_load(void *context)
{
    OK(cuCtxSetCurrent(context));
    for (; !stop_load; usleep(LOAD_PAUSE_US)) {
        for (int i = 0; i < 10; i++, load_count++)
            use_block(LOAD_SIZE);
        OK(cuMemGetInfo(&(size_t){0}, &(size_t){0})); /* takes every device's lock */
    }
    return NULL;
}

/* On every device. This thread's comes into use last, so its lock is the last in the order. */
static inline void start_load(void)
{
    int count;
    CUcontext contexts[THREADS];
    OK(cuInit(0));
    OK(cuDeviceGetCount(&count));
    CHECK(count > 0 && count <= THREADS);
    for (int device = count - 1; device > 0; device--)
        OK(cuDevicePrimaryCtxRetain(&contexts[device], device));
    start_cuda();
    contexts[0] = ctx;
    for (int i = 0; i < THREADS; i++)
        CHECK(pthread_create(&loaders[i], NULL, make_load, contexts[i % count]) == 0);
    while (load_count == 0)
        usleep(1);
}

static inline void finish_load(void)
{
    stop_load = true;
    for (int i = 0; i < THREADS; i++)
        pthread_join(loaders[i], NULL);
    printf("%ld\n", load_count);
}

struct scenario {
    const char *name;
    void (*run)(void);
};

/* clang-format off */
#define SCENARIO(name) {#name, name}
/* clang-format on */

/* Returns the program's status. */
static int play(const char *name, const struct scenario *scenarios, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (strcmp(scenarios[i].name, name) == 0) {
            scenarios[i].run();
            return 0;
        }
    }
    return 2;
}
