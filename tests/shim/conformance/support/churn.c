/* With CONFORMANCE_CHURN set, every allocation of every case comes from one call stack that churns,
 * so MEMPOOL_POOL=auto serves it from the arena. The linker sends the cases' calls here. */
#include <dlfcn.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/shim/conformance/support/case.h"

bool cases_churn;

__attribute__((constructor)) static void read_setting(void)
{
    cases_churn = getenv("CONFORMANCE_CHURN");
}

CUresult __wrap_cuMemAlloc_v2(CUdeviceptr *out, size_t size)
{
    return (cases_churn ? alloc_from_one_stack : __real_cuMemAlloc_v2)(out, size);
}

CUresult __wrap_cuMemAllocPitch_v2(CUdeviceptr *out, size_t *pitch, size_t width, size_t height,
                                   unsigned element_bytes)
{
    return (cases_churn ? pitch_from_one_stack : __real_cuMemAllocPitch_v2)(out, pitch, width,
                                                                            height, element_bytes);
}

void start_churn(void)
{
    for (int round = 0; round < CHURN_ROUNDS; round++) {
        CUdeviceptr block = 0, rows = 0;
        OK(alloc_from_one_stack(&block, KIB));
        OK(pitch_from_one_stack(&rows, &(size_t){0}, KIB, 1, 4));
        OK(cuMemFree(block));
        OK(cuMemFree(rows));
    }
}

CUdeviceptr churning_block(size_t size)
{
    CUdeviceptr block = 0;
    OK(alloc_from_one_stack(&block, size));
    return block;
}

void load_mpi(void)
{
    char program[PATH_MAX], library[2 * PATH_MAX];
    snprintf(library, sizeof library, "%s/libmpi.so", dirname(realpath("/proc/self/exe", program)));
    EXPECT(dlopen(library, RTLD_NOW));
}

/* The shim numbers these blocks itself, far above the driver's own ids. */
bool is_in_arena(CUdeviceptr block)
{
    return buffer_id(block) >> 62;
}

bool churn_reaches_arena(void)
{
    CUdeviceptr block = 0;
    OK(alloc_from_one_stack(&block, KIB));
    bool reached = is_in_arena(block);
    OK(cuMemFree(block));
    return reached;
}

void expect_pool_at_work(void)
{
    uint64_t calls = 0;
    for (volatile int round = 0; round < CHURN_ROUNDS + 2; round++) {
        calls = driver_calls("cuMemAlloc") + driver_calls("cuMemCreate");
        OK(cuMemFree(device_block(BLOCK)));
    }
    EXPECT_EQ(driver_calls("cuMemAlloc") + driver_calls("cuMemCreate"), calls);
}
