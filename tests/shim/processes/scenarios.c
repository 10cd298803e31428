/* `scenarios NAME`: what programs do to their process around CUDA. test_processes.py judges. */
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/units.h"
#include "tests/shim/processes/scenario.h"

enum { CHILDREN = 24, MAX_FD = 1024 };

static void work(void)
{
    start_cuda();
    use_block(FIRST_SIZE);
}

static void wait_for(pid_t child)
{
    int status;
    CHECK(child > 0 && waitpid(child, &status, 0) == child && status == 0);
}

static int count_entries(const char *path)
{
    DIR *folder = opendir(path);
    int count = 0;
    CHECK(folder);
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

static void print_signal_state(void)
{
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    for (int number = 1; number < SIGRTMAX; number++) {
        struct sigaction action = {0};
        sigaction(number, NULL, &action);
        printf("%d%d ", sigismember(&blocked, number), action.sa_handler != SIG_DFL);
    }
}

static void no_cuda(void)
{
    CHECK(dlsym(RTLD_DEFAULT, "cuMemAlloc_v2"));
    printf("%d threads, %d files\n", count_entries("/proc/self/task"),
           count_entries("/proc/self/fd"));
    print_signal_state();
}

/* SIGUSR1 would end the process if any thread took it. */
static void signals(void)
{
    work();
    print_signal_state();
    sigset_t wanted;
    sigemptyset(&wanted);
    sigaddset(&wanted, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &wanted, NULL);
    kill(getpid(), SIGUSR1);
    usleep(FLUSH_US);
    CHECK(sigtimedwait(&wanted, NULL, &(struct timespec){0}) == SIGUSR1);
}

#define KEEPS_ERRNO(call)     \
    do {                      \
        errno = EDOM;         \
        (void)(call);         \
        CHECK(errno == EDOM); \
    } while (0)

static void keep_errno(void)
{
    CUdeviceptr block;
    void *pinned;
    KEEPS_ERRNO(dlsym(RTLD_DEFAULT, "cuMemAlloc_v2"));
    KEEPS_ERRNO(cuInit(0));
    KEEPS_ERRNO(cuDevicePrimaryCtxRetain(&ctx, 0));
    KEEPS_ERRNO(cuCtxSetCurrent(ctx));
    KEEPS_ERRNO(cuMemAlloc(&block, 1024 * GIB));
    for (int i = 0; i < 100000; i++) { /* enough to fill the ring */
        KEEPS_ERRNO(cuMemAlloc(&block, FIRST_SIZE));
        KEEPS_ERRNO(cuMemFree(block));
    }
    KEEPS_ERRNO(cuMemAllocHost(&pinned, FIRST_SIZE));
    KEEPS_ERRNO(cuMemFreeHost(pinned));
    KEEPS_ERRNO(cuCtxSynchronize());
    KEEPS_ERRNO(cuDevicePrimaryCtxRelease(0));
}

static void *work_while_cancelled(void *finished)
{
    pthread_cancel(pthread_self());
    work();
    cuMemAlloc(&(CUdeviceptr){0}, 1024 * GIB);
    *(bool *)finished = true;
    pthread_testcancel();
    return NULL;
}

/* The simulated driver has no cancellation point, so only the shim could add one. */
static void cancel_a_thread(void)
{
    bool finished = false;
    pthread_t thread;
    void *result;
    CHECK(pthread_create(&thread, NULL, work_while_cancelled, &finished) == 0);
    CHECK(pthread_join(thread, &result) == 0 && result == PTHREAD_CANCELED && finished);
}

/* The driver refuses a forked child, and so must a pool with blocks in its cache. */
static void fork_under_load(void)
{
    start_load();
    CUdeviceptr inherited, block;
    OK(cuMemAlloc(&inherited, FIRST_SIZE));
    for (int i = 0; i < CHILDREN; i++) {
        use_block(SECOND_SIZE);
        pid_t child = fork();
        if (child == 0) {
            if (i % 4 < 2) {
                CHECK(cuMemAlloc(&block, SECOND_SIZE) == CUDA_ERROR_NOT_INITIALIZED);
                CHECK(cuMemFree(inherited) == CUDA_ERROR_NOT_INITIALIZED);
            }
            (i % 2 ? exit : _exit)(0);
        }
        wait_for(child);
    }
    OK(cuMemFree(inherited));
    finish_load();
}

/* A vforked child shares our memory, and runs no fork handlers. */
static void vfork_once(bool runs_a_program)
{
    pid_t child = vfork();
    if (child == 0) {
        execl(runs_a_program ? "/proc/self/exe" : "/no/such/program", "scenarios", NULL);
        _exit(0);
    }
    wait_for(child);
}

static void vfork_under_load(void)
{
    start_load();
    for (int i = 0; i < CHILDREN; i++)
        vfork_once(i % 2);
    finish_load();
}

static void exit_under_load(void)
{
    start_load();
}

/* A call that fails for want of cuInit leaves the driver usable in the child. */
static void fork_before_cuda(void)
{
    CHECK(cuMemAlloc(&(CUdeviceptr){0}, FIRST_SIZE) == CUDA_ERROR_NOT_INITIALIZED);
    pid_t child = fork();
    start_cuda();
    use_block(child ? FIRST_SIZE : SECOND_SIZE);
    if (child)
        wait_for(child);
}

static void exec_again(void)
{
    start_cuda();
    use_block(SECOND_SIZE);
    usleep(FLUSH_US);
    CHECK(execl("/proc/self/exe", "scenarios", "work", NULL) == 0);
}

static void daemonise(void)
{
    CHECK(daemon(true, true) == 0);
    work();
}

/* Its own files then get the numbers that the trace had, less any that the service thread has
 * taken meanwhile for a new socket. */
static void close_everything(void)
{
    work();
    usleep(FLUSH_US);
    for (int fd = STDERR_FILENO + 1; fd < MAX_FD; fd++)
        close(fd);
    int own[MAX_FD / 16];
    for (size_t i = 0; i < sizeof own / sizeof *own; i++)
        own[i] = open("own-file", O_WRONLY | O_CREAT | O_APPEND, 0644);
    use_block(SECOND_SIZE);
    usleep(FLUSH_US);
    for (size_t i = 0; i < sizeof own / sizeof *own; i++)
        CHECK(fcntl(own[i], F_GETFD) == 0);
}

static void change_directory(void)
{
    work();
    CHECK(chdir("elsewhere") == 0);
    use_block(SECOND_SIZE);
}

static CUdeviceptr for_atexit, for_destructor;

static void free_at_exit(void)
{
    OK(cuMemFree(for_atexit));
}

__attribute__((destructor)) static void free_in_destructor(void)
{
    if (for_destructor)
        OK(cuMemFree(for_destructor));
}

static void free_late(void)
{
    CHECK(atexit(free_at_exit) == 0); /* before the shim can register anything */
    start_cuda();
    OK(cuMemAlloc(&for_atexit, FIRST_SIZE));
    OK(cuMemAlloc(&for_destructor, SECOND_SIZE));
}

static void end_with_a_marker(void)
{
    work();
    OK(cuMemAlloc(&(CUdeviceptr){0}, SECOND_SIZE));
    usleep(FLUSH_US);
    OK(cuDeviceGetCount(&(int){0}));
}

static void use_first_device_if_any(void)
{
    CUresult status = cuInit(0);
    printf("%d\n", status);
    if (status == CUDA_SUCCESS)
        work();
    else
        printf("%d\n", cuMemAlloc(&(CUdeviceptr){0}, FIRST_SIZE));
}

int main(int count, char **arguments)
{
    static const struct scenario scenarios[] = {
        SCENARIO(work),
        SCENARIO(no_cuda),
        SCENARIO(signals),
        SCENARIO(keep_errno),
        SCENARIO(cancel_a_thread),
        SCENARIO(fork_under_load),
        SCENARIO(vfork_under_load),
        SCENARIO(exit_under_load),
        SCENARIO(fork_before_cuda),
        SCENARIO(exec_again),
        SCENARIO(daemonise),
        SCENARIO(close_everything),
        SCENARIO(change_directory),
        SCENARIO(free_late),
        SCENARIO(end_with_a_marker),
        SCENARIO(use_first_device_if_any),
    };
    return count == 1 ? 0 : play(arguments[1], scenarios, COUNT_OF(scenarios));
}
