/* Allocates from all sorts of stacks. For each allocation it prints the size, and the callers that
 * glibc's backtrace finds, as offsets in their files. */
#include <alloca.h>
#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <gnu/lib-names.h>
#include <link.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <ucontext.h>
#include <unistd.h>

#include "base/macros.h"
#include "tests/shim/origin/device.h"

enum { MAX_FRAMES = 1024, COROUTINE_STACK_BYTES = 1 << 16, THREADS = 4 };

static _Atomic size_t last_size;
static char **arguments;

static NOINLINE void allocate(void)
{
    size_t size = ++last_size;
    allocate_and_free(size);

    void *frames[MAX_FRAMES];
    int depth = backtrace(frames, MAX_FRAMES), first = 0;
    while (frames[first] != __builtin_return_address(0))
        first++;
    flockfile(stdout);
    printf("%zu", size);
    for (int i = first; i < depth; i++) {
        Dl_info unused;
        struct link_map *module;
        if (dladdr1(frames[i], &unused, (void **)&module, RTLD_DL_LINKMAP))
            printf(" %zu", (size_t)frames[i] - module->l_addr);
    }
    printf("\n");
    funlockfile(stdout);
}

/* Each base-4 digit of `path`, below its leading 1, picks the next function. */
static void follow(uint64_t path);

static NOINLINE void plain_frame(uint64_t path)
{
    follow(path);
}

static NOINLINE void same_size_frame(uint64_t path)
{
    follow(path);
    __asm__ volatile("nop");
}

static NOINLINE void large_frame(uint64_t path)
{
    volatile char room[700];
    room[0] = 0;
    follow(path + room[0]);
}

/* Leaves the old frames of deeper calls lying in its unwritten space, where they still look right.
 */
static NOINLINE void growing_frame(uint64_t path)
{
    volatile char *room = alloca(16 + last_size % 5 * 16);
    room[0] = 0;
    follow(path + room[0]);
}

static NOINLINE void follow(uint64_t path)
{
    static void (*const steps[])(uint64_t) = {plain_frame, same_size_frame, large_frame,
                                              growing_frame};
    if (path <= 1)
        allocate();
    else
        steps[path % 4](path / 4);
}

static void follow_random_paths(unsigned seed, int count)
{
    for (int i = 0; i < count; i++) {
        uint64_t leading_one = UINT64_C(1) << 2 * (rand_r(&seed) % (i % 8 ? 4 : 15));
        follow(leading_one + rand_r(&seed) % leading_one);
    }
}

static void random_paths(void)
{
    follow_random_paths(1, 6000);
}

static void *thread_main(void *seed)
{
    use_device();
    follow_random_paths((uintptr_t)seed, 200);
    return NULL;
}

static void threads(void)
{
    pthread_t started[THREADS];
    for (int round = 0; round < 3; round++) {
        for (uintptr_t i = 0; i < THREADS; i++)
            pthread_create(&started[i], NULL, thread_main, (void *)i);
        for (int i = 0; i < THREADS; i++)
            pthread_join(started[i], NULL);
    }
}

static void coroutine_main(void)
{
    follow_random_paths(last_size, 30);
}

/* Each stack is unmapped after use, and the next one has other bounds. */
static void coroutines(void)
{
    for (volatile size_t i = 0; i < 20; i++) { /* getcontext returns twice */
        size_t bytes = COROUTINE_STACK_BYTES + i % 3 * COROUTINE_STACK_BYTES;
        void *stack = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        ucontext_t home, coroutine;
        getcontext(&coroutine);
        coroutine.uc_stack = (stack_t){.ss_sp = stack, .ss_size = bytes};
        coroutine.uc_link = &home;
        makecontext(&coroutine, coroutine_main, 0);
        swapcontext(&home, &coroutine);
        munmap(stack, bytes);
    }
}

static NOINLINE void recurse(int depth)
{
    if (depth == 0)
        allocate();
    else
        recurse(depth - 1);
}

static void deep(void)
{
    recurse(600);
}

static void on_signal(int number)
{
    (void)number;
    allocate();
}

static void in_signal_handler(void)
{
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal}, NULL);
    raise(SIGUSR1);
}

/* The libraries have their calls at the same offsets, in frames of different sizes. */
static void reloaded_libraries(void)
{
    for (char **path = arguments; *path; path++) {
        void *library = dlopen(*path, RTLD_NOW);
        void (*call)(void (*)(void)) = (void (*)(void (*)(void)))dlsym(library, "call_back");
        call(allocate);
        dlclose(library);
    }
}

/* As a library that was loaded with RTLD_DEEPBIND would. */
static void unloaded_unseen(void)
{
    int (*libc_dlclose)(void *) = (int (*)(void *))dlsym(dlopen(LIBC_SO, RTLD_NOW), "dlclose");
    void *first = dlopen(arguments[0], RTLD_NOW);
    ((void (*)(void (*)(void)))dlsym(first, "call_back"))(allocate);
    libc_dlclose(first);
    ((void (*)(size_t))dlsym(dlopen(arguments[1], RTLD_NOW), "request"))(++last_size);
}

static sem_t is_holding, may_let_go;

static int hold_list(struct dl_phdr_info *info, size_t size, void *data)
{
    (void)info, (void)size, (void)data;
    sem_post(&is_holding);
    sem_wait(&may_let_go);
    return 1;
}

static void *hold_loader_lock(void *unused)
{
    dl_iterate_phdr(hold_list, unused);
    return NULL;
}

/* As when Python's threadpoolctl lists the libraries, and its callback waits for the GIL. */
static void while_loader_is_locked(void)
{
    void *library = dlopen(arguments[0], RTLD_NOW);
    void (*request)(size_t) = (void (*)(size_t))dlsym(library, "request");
    allocate();
    pthread_t holder;
    pthread_create(&holder, NULL, hold_loader_lock, NULL);
    sem_wait(&is_holding);
    request(++last_size);
    sem_post(&may_let_go);
    pthread_join(holder, NULL);
}

static void without_descriptors(void)
{
    void *library = dlopen(arguments[0], RTLD_NOW);
    void (*request)(size_t) = (void (*)(size_t))dlsym(library, "request");
    struct rlimit usual;
    getrlimit(RLIMIT_NOFILE, &usual);
    allocate();
    for (volatile int has_some = 0; has_some <= 1; has_some++) {
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){has_some ? usual.rlim_cur : 0, usual.rlim_max});
        errno = EDOM;
        request(++last_size);
        if (errno != EDOM)
            exit(1);
    }
}

static void *outlive(void *main_thread)
{
    pthread_join((pthread_t)main_thread, NULL);
    usleep(100000); /* the kernel wakes us before it has let go of that thread's view of memory */
    use_device();
    ((void (*)(size_t))dlsym(dlopen(arguments[0], RTLD_NOW), "request"))(++last_size);
    exit(0);
}

static void after_main_thread(void)
{
    pthread_t survivor;
    pthread_create(&survivor, NULL, outlive, (void *)pthread_self());
    pthread_exit(NULL);
}

static NOINLINE void fork_at_each_bit(uint32_t path, int depth)
{
    if (depth == 0) {
        allocate_and_free(1);
    } else if (path & 1) {
        __asm__ volatile("nop"); /* on both sides, or the compiler makes one call of the two */
        fork_at_each_bit(path >> 1, depth - 1);
        __asm__ volatile("nop");
    } else {
        fork_at_each_bit(path >> 1, depth - 1);
    }
}

/* As a recursion over ever new trees makes them. Prints the resident peak in KiB. */
static void endless_stacks(void)
{
    for (uint32_t path = 0; path < 50000; path++)
        fork_at_each_bit(path, 250);
    /* Not getrusage, whose peak includes that of the process that started this one. */
    FILE *status = fopen("/proc/self/status", "r");
    for (char line[256]; status && fgets(line, sizeof line, status);)
        if (strncmp(line, "VmHWM:", strlen("VmHWM:")) == 0)
            printf("%ld\n", strtol(line + strlen("VmHWM:"), NULL, 10));
    if (status)
        fclose(status);
}

/* These two stand for a library that was linked statically. */
static NOINLINE void private_helper(void)
{
    allocate_and_free(++last_size);
}

static NOINLINE __attribute__((used)) void cublasCreate_v2(void)
{
    private_helper();
}

static void static_library(void)
{
    cublasCreate_v2();
    private_helper();
}

#define CASE(name)  \
    {               \
#name, name \
    }
int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } cases[] = {CASE(random_paths),        CASE(threads),
                 CASE(coroutines),          CASE(deep),
                 CASE(in_signal_handler),   CASE(reloaded_libraries),
                 CASE(static_library),      CASE(while_loader_is_locked),
                 CASE(without_descriptors), CASE(unloaded_unseen),
                 CASE(after_main_thread),   CASE(endless_stacks)};
    for (size_t i = 0; argc > 1 && i < COUNT_OF(cases); i++) {
        if (strcmp(argv[1], cases[i].name) == 0) {
            arguments = argv + 2;
            sem_init(&is_holding, 0, 0);
            sem_init(&may_let_go, 0, 0);
            use_device();
            cases[i].run();
            return 0;
        }
    }
    return 2;
}
