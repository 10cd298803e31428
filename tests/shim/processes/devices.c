/* `devices NAME`: threads on several simulated GPUs. A scenario that fails hangs or exits with 1.
 */
#include "tests/shim/processes/devices.h"

#include <sys/wait.h>

enum { BLOCKS = 16 };

static void finish_stuck_thread(pthread_t thread)
{
    sem_post(&may_go_on);
    pthread_join(thread, NULL);
}

static void grow_beside_a_stuck_device(void)
{
    use_device(0);
    pthread_t thread = start_stuck_thread(8 * MIB);
    churn(3 * CHURN_ROUNDS, 8 * MIB);
    use_device(2);
    churn(3 * CHURN_ROUNDS, 8 * MIB);
    finish_stuck_thread(thread);
}

static void *fork_and_exit(void *unused)
{
    int status;
    pid_t child = fork();
    if (child == 0) /* takes every lock */
        _exit(cuMemFreeAsync(KIB, NULL) == CUDA_SUCCESS);
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    return unused;
}

/* The stuck call is one that is made under the device's lock. */
static void hit_and_fork_beside_a_held_lock(void)
{
    pthread_t thread = 0;
    use_device(0);
    for (volatile int pass = 0; pass < 2; pass++) {
        if (pass == 1)
            thread = start_stuck_thread(0);
        churn(1000, 0);
    }
    fork_and_exit(NULL);
    finish_stuck_thread(thread);
}

static sem_t first_wait_may_end;
static atomic_int waits_begun;

static void count_wait(void)
{
    if (++waits_begun > 1)
        return;
    sem_post(&is_stuck);
    sem_wait(&first_wait_may_end);
}

static void *free_pinned_block(void *unused)
{
    void *block;
    use_device(0);
    OK(cuMemAllocHost(&block, KIB));
    before("cuCtxSynchronize", count_wait);
    OK(cuMemFreeHost(block));
    return unused;
}

/* The free began under the only lock, and needs the new device's too before it waits for that. */
static void add_a_device_during_a_pinned_free(void)
{
    sem_init(&first_wait_may_end, 0, 0);
    pthread_t freeing = start(free_pinned_block, 0);
    sem_wait(&is_stuck);
    pthread_t holding = start_stuck_thread(0);
    sem_post(&first_wait_may_end);
    usleep(FLUSH_US); /* gives a fault the time to show */
    CHECK(waits_begun == 1);
    finish_stuck_thread(holding);
    pthread_join(freeing, NULL);
    CHECK(waits_begun == 2);
}

static _Atomic CUdeviceptr passed_on;
static atomic_long steps;

static void check_and_free(CUdeviceptr block, uint32_t word)
{
    uint32_t found;
    OK(cuMemcpyDtoH(&found, block, sizeof found));
    CHECK(found == word);
    OK(cuMemFree(block));
}

static void take_a_rare_step(unsigned choice, CUdeviceptr block)
{
    void *pinned;
    size_t size;
    if (choice == 0) {
        OK(cuMemAllocHost(&pinned, KIB));
        OK(cuMemFreeHost(pinned));
    } else if (choice == 1) {
        OK(cuPointerGetAttribute(&size, CU_POINTER_ATTRIBUTE_RANGE_SIZE, block));
    } else if (choice == 2) {
        OK(cuMemGetInfo(&size, &size));
    } else if (choice == 3) { /* frees a block of another thread's, and mostly another device's */
        OK(cuMemAlloc(&block, 3 * MIB));
        OK(cuMemFree(atomic_exchange(&passed_on, block)));
    } else if (choice == 4) {
        OK(cuMemAlloc(&block, 3 * MIB));
        OK(cuMemFreeAsync(block, NULL));
    }
}

static void *work_on_device(void *number)
{
    CUdeviceptr blocks[BLOCKS] = {0};
    unsigned seed = (uintptr_t)number, first_word = seed * BLOCKS;
    OK(cuCtxSetCurrent(contexts[seed % DEVICES]));
    for (; !stop_load; steps++) {
        unsigned slot = rand_r(&seed) % BLOCKS;
        if (blocks[slot])
            check_and_free(blocks[slot], first_word + slot);
        OK(cuMemAlloc(&blocks[slot], (KIB << rand_r(&seed) % 12) + sizeof(uint32_t)));
        OK(cuMemsetD32(blocks[slot], first_word + slot, 1));
        take_a_rare_step(rand_r(&seed) % 32, blocks[slot]);
    }
    return NULL;
}

static void let_others_work(void)
{
    enum { STEPS = 80 };
    for (long end = steps + STEPS; steps < end;)
        usleep(LOAD_PAUSE_US);
}

static void come_and_go(int device)
{
    CUcontext context;
    OK(cuCtxCreate(&context, NULL, 0, device));
    churn(2 * CHURN_ROUNDS, MIB);
    OK(cuCtxDestroy(context));
}

static void capture_while_others_work(int device)
{
    CUstream stream;
    CUgraph graph;
    use_device(device);
    OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    let_others_work();
    cuStreamEndCapture(stream, &graph); /* a descheduled thread's free may have invalidated it */
}

/* Devices come into use, and gain and lose peer access, while the others are at work. */
static void work_on_every_device(void)
{
    pthread_t threads[2 * DEVICES];
    for (int device = 0; device < DEVICES; device++) {
        use_device(device);
        threads[device] = start(work_on_device, device);
        threads[DEVICES + device] = start(work_on_device, DEVICES + device);
        let_others_work();
    }
    for (int device = 0; device < DEVICES; device++) {
        come_and_go(device);
        mempool_trim();
        fork_and_exit(NULL);
        let_others_work();
    }
    capture_while_others_work(1);
    for (int device = 1; device < DEVICES; device++) {
        use_device(device);
        OK(cuCtxEnablePeerAccess(contexts[device - 1], 0));
        let_others_work();
    }
    OK(cuCtxDisablePeerAccess(contexts[DEVICES - 2]));
    let_others_work();
    stop_load = true;
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        pthread_join(threads[i], NULL);
}

int main(int count, char **arguments)
{
    static const struct scenario scenarios[] = {
        SCENARIO(grow_beside_a_stuck_device),
        SCENARIO(hit_and_fork_beside_a_held_lock),
        SCENARIO(add_a_device_during_a_pinned_free),
        SCENARIO(work_on_every_device),
    };
    sem_init(&is_stuck, 0, 0);
    sem_init(&may_go_on, 0, 0);
    return play(arguments[count - 1], scenarios, COUNT_OF(scenarios));
}
