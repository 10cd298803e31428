/* `device_exits NAME`: exits from within the shim, as a signal handler would, beside threads on
 * another GPU. A scenario that fails hangs or exits with 1. */
#include <signal.h>

#include "tests/shim/processes/devices.h"
#include "trace/record/ring.h"

static void *churn_on_second_device(void *unused)
{
    use_device(1);
    churn(CHURN_ROUNDS, 0);
    sem_post(&is_stuck);
    sem_wait(&may_go_on);
    while (!stop_load)
        use_block(MIB);
    return unused;
}

static void join_loader(void)
{
    stop_load = true;
    pthread_join(loaders[0], NULL);
}

/* As a signal handler that interrupted ring_put, and is slow enough for the ring to fill. The other
 * thread then waits for room with its device's lock held. */
static void exit_with_an_event_half_written(void)
{
    Dl_info shim;
    const char *offset = getenv("RING_OFFSET");
    before("cuMemCreate", NULL);
    CHECK(offset && dladdr(dlsym(RTLD_DEFAULT, "mempool_api_v1"), &shim));
    struct ring *ring = *(struct ring **)((char *)shim.dli_fbase + strtol(offset, NULL, 16));
    uint64_t position = ring->head++;
    sem_post(&may_go_on);
    while (ring->head <= position + RING_SLOTS)
        usleep(LOAD_PAUSE_US);
    exit(0);
}

static void start_loader_to_join_at_exit(void)
{
    use_device(0);
    loaders[0] = start(churn_on_second_device, 0);
    sem_wait(&is_stuck);
    atexit(join_loader);
}

static void exit_while_another_device_fills_the_ring(void)
{
    start_loader_to_join_at_exit();
    before("cuMemCreate", exit_with_an_event_half_written);
    use_block(MIB);
    CHECK(false);
}

/* As from a tensor's hook, which holds none of the shim's locks. */
static void exit_with_no_lock_while_the_ring_fills(void)
{
    start_loader_to_join_at_exit();
    exit_with_an_event_half_written();
}

static void exit_in_handler(int number)
{
    (void)number;
    exit(0); /* NOLINT(bugprone-signal-handler): programs do */
}

static THREAD_LOCAL bool is_interrupted;

static void interrupt_the_profiler(void)
{
    if (!is_interrupted)
        return;
    sem_post(&may_go_on);
    usleep(FLUSH_US); /* gives the other thread the time to wait for this one */
    raise(SIGTERM);
}

static void join_loader_and_allocate(void)
{
    join_loader();
    use_block(MIB);
}

/* The other thread waits for the lock around the profiler, with its own device's lock held. */
static void exit_inside_the_profiler(void)
{
    use_device(0);
    void *spy = dlopen(getenv("NVTX_INJECTION64_PATH"), RTLD_LAZY);
    CHECK(spy);
    *(void (**)(void))dlsym(spy, "nvtx_spy_before_sample") = interrupt_the_profiler;
    loaders[0] = start(churn_on_second_device, 0);
    sem_wait(&is_stuck);
    atexit(join_loader_and_allocate);
    signal(SIGTERM, exit_in_handler);
    is_interrupted = true;
    use_block(MIB);
    CHECK(false);
}

static sem_t may_allocate;

static void *allocate_on_first_device(void *unused)
{
    use_device(0);
    sem_post(&is_stuck);
    sem_wait(&may_allocate);
    CUdeviceptr block;
    OK(cuMemAlloc(&block, MIB));
    return unused;
}

static void release_and_join(void)
{
    sem_post(&may_go_on);
    pthread_join(loaders[0], NULL);
}

static void interrupt_the_driver(void)
{
    if (!is_interrupted)
        return;
    sem_post(&may_allocate);
    usleep(FLUSH_US); /* gives that thread the time to wait for this one's lock */
    raise(SIGTERM);
}

/* As if device 1's thread waited, in the driver or the profiler, for a lock that this one has. When
 * it does go on, so must a third, which waits for the lock that the exit has left. */
static void exit_beside_a_lock_that_stays_held(void)
{
    use_device(0);
    churn(CHURN_ROUNDS, 0);
    sem_init(&may_allocate, 0, 0);
    loaders[0] = start(allocate_on_first_device, 0);
    sem_wait(&is_stuck);
    pthread_detach(start_stuck_thread(0));
    atexit(release_and_join);
    signal(SIGTERM, exit_in_handler);
    before(getenv("STUCK_CALL"), interrupt_the_driver);
    for (is_interrupted = true;;)
        churn(CHURN_ROUNDS, 0);
}

int main(int count, char **arguments)
{
    static const struct scenario scenarios[] = {
        SCENARIO(exit_while_another_device_fills_the_ring),
        SCENARIO(exit_with_no_lock_while_the_ring_fills),
        SCENARIO(exit_inside_the_profiler),
        SCENARIO(exit_beside_a_lock_that_stays_held),
    };
    sem_init(&is_stuck, 0, 0);
    sem_init(&may_go_on, 0, 0);
    return play(arguments[count - 1], scenarios, COUNT_OF(scenarios));
}
