/* Calls made from within another, as by a signal handler or a profiler's callback. */
#include "tests/shim/conformance/support/case.h"

static CUdeviceptr block;
static bool has_freed;

static void free_block(void)
{
    driver_before("cuCtxSynchronize", NULL);
    start_slow_work(&gpu);
    OK(cuCtxPushCurrent(second_context()->ctx));
    OK(cuMemFree(block));
    OK(cuCtxPopCurrent(NULL));
    EXPECT(slow_work_is_done(&gpu));
    has_freed = true;
}

CASE(a_nested_free_waits_for_the_owner_when_another_context_is_current, "auto simulated")
{
    second_context();
    start_churn();
    block = churning_block(BLOCK);
    CUdeviceptr other = churning_block(BLOCK);
    EXPECT(is_in_arena(block));
    driver_before("cuCtxSynchronize", free_block);
    OK(cuMemFree(other));
    EXPECT(has_freed);
}
