/* Repeats a step that needs more than MEMPOOL_LIMIT=64M, in which NCCL writes a block that has long
 * been idle, and checks every block. Run as `job RANKS FIRST [LATE]`. The caller FIRST starts NCCL.
 * LATE is loaded once pages move in the background, and takes over; "own" is one that is linked in.
 * $ALSO_LOAD is loaded before either, and never called. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/shim/swap/nccl/fake.h"

enum { BLOCKS = 40, STEPS = 8, LATE_STEP = 6 };
/* The earliest blocks have been evicted by the first of these, or would be by the second. */
enum { BEGIN_AT = BLOCKS - 4, EARLY_BEGIN_AT = 4, TARGETS = 3 };
#define BLOCK_BYTES (2 * MIB) /* one page */
#define KERNEL_NS (300 * NS_PER_US)

extern const struct caller caller __attribute__((weak));

static struct kernels kernels;
static CUdeviceptr evidence;

static void run_step(const struct caller *nccl, int step)
{
    CUdeviceptr blocks[BLOCKS];
    uint32_t expected[BLOCKS], word;
    int target = step % TARGETS; /* so that no pattern foresees it */
    for (int i = 0; i < BLOCKS; i++) {
        CHECK(cuMemAlloc(&blocks[i], BLOCK_BYTES));
        expected[i] = step * BLOCKS + i;
        CHECK(launch_fill(&kernels, NULL, blocks[i], PROBE_BYTES, expected[i], KERNEL_NS));
        if (i == EARLY_BEGIN_AT || i == BEGIN_AT) {
            target += i == BEGIN_AT ? EARLY_BEGIN_AT + 1 : 0;
            nccl->begin(blocks[i], blocks[target]);
            expected[target] = expected[i];
        } else if (i == BEGIN_AT - 1 || i == BEGIN_AT + 1) {
            nccl->finish();
        }
    }
    for (int i = BLOCKS - 1; i >= 0; i--) {
        CHECK(launch_copy(&kernels, NULL, evidence, blocks[i], PROBE_BYTES, KERNEL_NS));
        CHECK(cuMemcpyDtoH(&word, evidence, sizeof word));
        assert(word == expected[i]);
        CHECK(cuMemFree(blocks[i]));
    }
}

/* As Python loads an extension. */
static const struct caller *load(const char *path)
{
    void *library = dlopen(path, RTLD_LAZY | RTLD_LOCAL);
    assert(library);
    return dlsym(library, "caller");
}

static void run_rank(struct arrivals *arrivals, int rank, const char *first, const char *late)
{
    CUcontext context;
    CHECK(cuInit(0));
    CHECK(cuDevicePrimaryCtxRetain(&context, 0));
    CHECK(cuCtxSetCurrent(context));
    CHECK(kernels_load(&kernels));
    CHECK(cuMemAlloc(&evidence, PROBE_BYTES));
    if (getenv("ALSO_LOAD"))
        load(getenv("ALSO_LOAD"));
    const struct caller *nccl = load(first);
    nccl->start(arrivals, rank);
    for (int step = 0; step < STEPS; step++) {
        if (late && step == LATE_STEP) {
            nccl = strcmp(late, "own") == 0 ? &caller : load(late);
            nccl->start(arrivals, rank);
        }
        run_step(nccl, step);
    }
}

int main(int argc, char **argv)
{
    assert(argc >= 3);
    if (strcmp(argv[1], "1") == 0) {
        run_rank(NULL, 0, argv[2], argv[3]);
        return 0;
    }
    struct arrivals *arrivals =
        mmap(NULL, sizeof *arrivals, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t child = fork();
    run_rank(arrivals, child == 0, argv[2], argv[3]);
    int status = 0;
    return child != 0 && (waitpid(child, &status, 0) != child || status != 0);
}
