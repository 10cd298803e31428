/* Does what its arguments say, in order: `actor alloc=4096 pairs=100 abort`. Words that it doesn't
 * know are skipped, so they can stand in for a real program's arguments. */
#undef NDEBUG
#include <assert.h>
#include <cuda.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/macros.h"
#include "base/units.h"
#include "interpose/mempool.h"

enum { PAIR_BYTES = 1000, SYSCALL_CLOSE_RANGE = 436, MANY_FDS = 1000, ALARM_STATUS = 9 };

#define CHECK(condition) ((condition) ? (void)0 : fail(#condition))

/* Their header is in a package of its own. */
CUresult cuProfilerStart(void);
CUresult cuProfilerStop(void);

static CUdeviceptr newest;

static void fail(const char *what)
{
    fprintf(stderr, "actor: %s is false\n", what);
    _exit(99);
}

static void use_cuda(void)
{
    static CUcontext context;
    if (!context)
        CHECK(!cuInit(0) && !cuDevicePrimaryCtxRetain(&context, 0) && !cuCtxSetCurrent(context));
}

static void alloc(long size)
{
    use_cuda();
    CHECK(!cuMemAlloc(&newest, size));
}

static void free_newest(void)
{
    CHECK(!cuMemFree(newest));
}

static void pairs(long count)
{
    CUdeviceptr block;
    use_cuda();
    for (long i = 0; i < count; i++)
        CHECK(!cuMemAlloc(&block, PAIR_BYTES) && !cuMemFree(block));
}

static void keep(long count)
{
    while (count--)
        alloc(PAIR_BYTES);
}

static void run_out(long times)
{
    CUdeviceptr block;
    use_cuda();
    while (times--)
        CHECK(cuMemAlloc(&block, 1024 * GIB) == CUDA_ERROR_OUT_OF_MEMORY);
}

static void map_new_memory(void)
{
    CUdeviceptr block;
    CUmemGenericAllocationHandle handle;
    CUmemAllocationProp on_device = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                     .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
    CUmemAccessDesc access = {on_device.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CHECK(!cuMemCreate(&handle, 2 * MIB, &on_device, 0));
    CHECK(!cuMemAddressReserve(&block, 2 * MIB, 0, 0, 0));
    CHECK(!cuMemMap(block, 2 * MIB, 0, handle, 0) && !cuMemSetAccess(block, 2 * MIB, &access, 1));
}

static void allocate_in_graph(void)
{
    CUdeviceptr block;
    CUstream stream;
    CUgraph graph;
    CUgraphExec runnable;
    CHECK(!cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    CHECK(!cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK(!cuMemAllocAsync(&block, 13000, stream) && !cuMemFreeAsync(block, stream));
    CHECK(!cuStreamEndCapture(stream, &graph));
    CHECK(!cuGraphInstantiate(&runnable, graph, 0));
    CHECK(!cuGraphLaunch(runnable, stream) && !cuStreamSynchronize(stream));
}

/* One allocation from each family of calls. */
static void every_kind(void)
{
    static char plain[MIB];
    CUdeviceptr block;
    void *host;
    CUarray array;
    CUmipmappedArray mipmap;
    CUDA_ARRAY3D_DESCRIPTOR shape = {64, 64, 0, CU_AD_FORMAT_FLOAT, 1, 0};
    alloc(100);
    CHECK(!cuMemAllocHost(&host, 5000));
    CHECK(!cuMemAllocManaged(&block, 7000, CU_MEM_ATTACH_GLOBAL));
    CHECK(!cuMemHostRegister(plain, sizeof plain, 0));
    CHECK(!cuMemAllocAsync(&block, 11000, NULL));
    CHECK(!cuArray3DCreate(&array, &shape) && !cuMipmappedArrayCreate(&mipmap, &shape, 3));
    map_new_memory();
    allocate_in_graph();
}

/* Says so on stdout, then waits for a line or the end of stdin. */
static void await_test(void)
{
    CHECK(puts("waiting") >= 0 && !fflush(stdout));
    for (int letter = 0; letter != '\n' && letter != EOF;)
        letter = getchar();
}

static void print_totals(void)
{
    struct mempool_totals totals;
    CHECK(mempool_get_totals(0, &totals));
    printf("%zu %zu\n", (size_t)totals.live_bytes, (size_t)totals.peak_live_bytes);
}

/* As a daemon does; then every number is a file of the program's, which must stay empty. */
static void reuse_descriptors(void)
{
    for (int fd = 0; fd < MANY_FDS; fd++)
        close(fd);
    for (int fd = 0; fd < MANY_FDS; fd++)
        CHECK(open("own", O_WRONLY | O_CREAT | O_APPEND, 0600) >= 0);
}

/* Makes the kernel look older than 5.9 to this process. */
static void lose_close_range(void)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYSCALL_CLOSE_RANGE, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {COUNT_OF(steps), steps};
    CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    CHECK(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter));
}

static void limit_file_size(long bytes)
{
    CHECK(!setrlimit(RLIMIT_FSIZE, &(struct rlimit){bytes, bytes}));
}

static void leave_at_once(int signal_number)
{
    (void)signal_number;
    _exit(ALARM_STATUS);
}

static void exit_on_alarm(long us)
{
    signal(SIGALRM, leave_at_once);
    CHECK(!setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = us}, NULL));
}

static void fork_and_wait(void)
{
    int status;
    pid_t child = fork();
    if (child == 0)
        _exit(0);
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static bool frees_in_destructor;

__attribute__((destructor)) static void destructor(void)
{
    if (frees_in_destructor)
        free_newest();
}

static void act(const char *word)
{
    size_t length = strcspn(word, "=");
    long number = word[length] ? strtol(word + length + 1, NULL, 0) : 0;
#define ON(name, action)                                          \
    if (length == strlen(name) && !strncmp(word, name, length)) { \
        action;                                                   \
    }
    ON("alloc", alloc(number))
    ON("free", free_newest())
    ON("pairs", pairs(number))
    ON("keep", keep(number))
    ON("run-out", run_out(number))
    ON("every-kind", every_kind())
    ON("profiler-start", CHECK(!cuProfilerStart()))
    ON("profiler-stop", CHECK(!cuProfilerStop()))
    ON("start", mempool_start())
    ON("stop", mempool_stop())
    ON("scope", mempool_scope_push(word + length + 1))
    ON("totals", print_totals())
    ON("await", await_test())
    ON("sleep-ms", usleep(number * 1000))
    ON("chdir", CHECK(!chdir(word + length + 1)))
    ON("reuse-descriptors", reuse_descriptors())
    ON("old-kernel", lose_close_range())
    ON("file-size-limit", limit_file_size(number))
    ON("fork", fork_and_wait())
    ON("free-in-destructor", frees_in_destructor = true)
    ON("exit-on-alarm", exit_on_alarm(number))
    ON("exit", exit(number))
    ON("_exit", _exit(number))
    ON("free-at-quick-exit", CHECK(!at_quick_exit(free_newest)))
    ON("quick-exit", quick_exit(number))
    ON("assert", assert(number != 0))
    ON("abort", abort())
    ON("kill", raise(SIGKILL))
    ON("exec", execl("/proc/self/exe", "actor", "alloc=222", NULL))
}

int main(int argc, char **argv)
{
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    for (int i = 1; i < argc; i++)
        act(argv[i]);
    return 0;
}
