/* Swapping on a made-up host, whose control groups are files in the current folder and whose clock
 * runs fast. Run as `host NAME` under MEMPOOL_LIMIT=64M, on the simulated driver. Prints numbers.
 */
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "base/units.h"
#include "tests/shim/processes/check.h"
#include "tests/simgpu/kernels.h"

#define STAND_IN __attribute__((visibility("default")))
#define BLOCK_BYTES (2 * MIB) /* one page */

static __thread bool hurrying;
static __thread long skipped_s;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
STAND_IN int clock_gettime(clockid_t clock, struct timespec *now)
{
    int status = (int)syscall(SYS_clock_gettime, clock, now);
    now->tv_sec += skipped_s;
    return status;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

/* A drain yields each time it finds the device busy. */
STAND_IN int sched_yield(void)
{
    skipped_s += hurrying;
    return (int)syscall(SYS_sched_yield);
}

/* Prints the MiB that it got. */
static void take_everything(void)
{
    uint64_t bytes = 0;
    for (CUdeviceptr block; cuMemAlloc(&block, BLOCK_BYTES) == CUDA_SUCCESS;)
        bytes += BLOCK_BYTES;
    printf("%lu\n", bytes / MIB);
}

static void print_wait_for_a_block(void)
{
    CUdeviceptr block;
    long start_s = skipped_s;
    hurrying = true;
    OK(cuMemAlloc(&block, BLOCK_BYTES));
    hurrying = false;
    printf("%ld\n", skipped_s - start_s);
}

/* Prints the seconds that two allocations take while a kernel waits for the program. */
static void wait_behind_a_kernel(const struct kernels *kernels, atomic_uint *flag)
{
    *flag = 0;
    OK(launch_spin(kernels, NULL, flag));
    print_wait_for_a_block();
    print_wait_for_a_block();
    *flag = 1;
    OK(cuCtxSynchronize());
}

static void keep_the_device_busy(void)
{
    enum { TIMEOUTS = 3, ALMOST_THE_PAUSE_S = 140 };
    struct kernels kernels;
    CUdeviceptr all;
    void *flag;
    OK(kernels_load(&kernels));
    OK(cuMemAllocHost(&flag, sizeof(atomic_uint)));
    OK(cuMemAlloc(&all, 64 * MIB));
    for (int i = 0; i < TIMEOUTS; i++)
        wait_behind_a_kernel(&kernels, flag);
    for (int i = 0; i < 2; i++) {
        skipped_s += ALMOST_THE_PAUSE_S;
        wait_behind_a_kernel(&kernels, flag);
    }
}

int main(int argc, char **argv)
{
    CUcontext context;
    CHECK(argc == 2);
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&context, 0));
    OK(cuCtxSetCurrent(context));
    if (strcmp(argv[1], "take_everything") == 0)
        take_everything();
    else if (strcmp(argv[1], "keep_the_device_busy") == 0)
        keep_the_device_busy();
    else
        return 2;
    return 0;
}
