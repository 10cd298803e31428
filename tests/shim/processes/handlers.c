/* `handlers NAME`: signal handlers that exit, or end a context, in the middle of a CUDA call. POSIX
 * doesn't allow that, but programs do it and the driver lets them. test_processes.py judges. */
#include <dlfcn.h>
#include <signal.h>
#include <sys/mman.h>

#include "base/units.h"
#include "tests/shim/processes/scenario.h"
#include "tests/simgpu/kernels.h"

static void release_context(void)
{
    OK(cuDevicePrimaryCtxRelease(0));
}

static void exit_now(int number)
{
    (void)number;
    exit(0); /* NOLINT(bugprone-signal-handler) */
}

static void reset_device(int number)
{
    (void)number;
    OK(cuDevicePrimaryCtxReset(0)); /* NOLINT(bugprone-signal-handler) */
}

static void interrupt_a_waiting_free(void (*handler)(int))
{
    struct kernels kernels;
    CUdeviceptr block = 0, cached;
    start_cuda();
    OK(kernels_load(&kernels));
    for (volatile int round = 0; round < 3; round++) { /* until it is pooled */
        OK(cuMemFree(block));
        OK(cuMemAlloc(&block, FIRST_SIZE));
    }
    OK(cuMemAlloc(&cached, 4 * MIB));
    OK(cuMemFree(cached));
    OK(launch_fill(&kernels, NULL, block, sizeof(uint32_t), 1, 2 * NS_PER_US * FLUSH_US));
    signal(SIGALRM, handler);
    ualarm(FLUSH_US / 2, 0);
    cuMemFree(block);
}

static void exit_in_a_handler(void)
{
    atexit(release_context);
    interrupt_a_waiting_free(exit_now);
    CHECK(!"the handler exits");
}

static void reset_in_a_handler(void)
{
    CUdeviceptr block;
    interrupt_a_waiting_free(reset_device);
    start_cuda();
    OK(cuMemAlloc(&block, 4 * MIB));
    OK(cuMemsetD8(block, 0, 4 * MIB));
    OK(cuMemFree(block));
}

static CUdeviceptr freed_by_handler;

static void free_block(int number)
{
    (void)number;
    OK(cuMemFree(freed_by_handler)); /* NOLINT(bugprone-signal-handler) */
}

/* The block is the arena's under `auto` too. Its memory must come back, or the last request fails.
 */
static void free_in_a_handler(void)
{
    start_cuda();
    for (volatile int round = 0; round < 3; round++) {
        OK(cuMemFree(freed_by_handler));
        OK(cuMemAlloc(&freed_by_handler, 600 * MIB));
    }
    interrupt_a_waiting_free(free_block);
    OK(cuMemAlloc(&freed_by_handler, 600 * MIB));
}

static void *release_on_this_thread(void *unused)
{
    release_context();
    return unused;
}

static void release_on_another_thread(void)
{
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, release_on_this_thread, NULL) == 0);
    pthread_join(thread, NULL);
}

static void exit_and_join_a_thread_that_ends_the_context(void)
{
    atexit(release_on_another_thread);
    interrupt_a_waiting_free(exit_now);
    CHECK(!"the handler exits");
}

/* By then the other threads are all in a call. */
static void exit_in_a_while(int number)
{
    usleep(FLUSH_US / 2); /* NOLINT(bugprone-signal-handler) */
    exit_now(number);
}

/* The shim writes the address while it holds its lock. */
static void crash_and_join_threads_that_allocate(void)
{
    start_load();
    atexit(finish_load);
    signal(SIGSEGV, exit_in_a_while);
    CUdeviceptr block, *read_only = mmap(NULL, KIB, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (volatile int round = 0; round < 3; round++) { /* the last is pooled */
        OK(cuMemAlloc(round < 2 ? &block : read_only, LOAD_SIZE));
        OK(cuMemFree(block));
    }
    CHECK(!"the handler exits");
}

/* Anywhere else the thread may hold the driver's lock, or malloc's, and hang without the shim too.
 */
static void exit_if_in_the_shim(int number, siginfo_t *info, void *interrupted)
{
    (void)info;
    const mcontext_t *registers = &((ucontext_t *)interrupted)->uc_mcontext;
#if defined(__x86_64__)
    void *at = (void *)registers->gregs[REG_RIP];
#else
    void *at = (void *)registers->pc;
#endif
    Dl_info library;
    if (dladdr(at, &library) && strstr(library.dli_fname, "libmempool.so"))
        exit_now(number);
}

static void exit_anywhere_and_join_threads_that_allocate(void)
{
    sigset_t alarm;
    sigemptyset(&alarm);
    sigaddset(&alarm, SIGALRM);
    pthread_sigmask(SIG_BLOCK, &alarm, NULL);
    start_load();
    pthread_sigmask(SIG_UNBLOCK, &alarm, NULL);
    atexit(finish_load);
    sigaction(SIGALRM,
              &(struct sigaction){.sa_sigaction = exit_if_in_the_shim, .sa_flags = SA_SIGINFO},
              NULL);
    ualarm(10 * LOAD_PAUSE_US, LOAD_PAUSE_US);
    for (;;)
        use_block(LOAD_SIZE);
}

int main(int count, char **arguments)
{
    static const struct scenario scenarios[] = {
        SCENARIO(exit_in_a_handler),
        SCENARIO(reset_in_a_handler),
        SCENARIO(free_in_a_handler),
        SCENARIO(exit_and_join_a_thread_that_ends_the_context),
        SCENARIO(crash_and_join_threads_that_allocate),
        SCENARIO(exit_anywhere_and_join_threads_that_allocate),
    };
    return play(arguments[count - 1], scenarios, COUNT_OF(scenarios));
}
