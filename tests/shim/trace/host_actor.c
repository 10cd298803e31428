/* usage: host_actor SCENE
 * Uses the host's allocator, and no GPU. The tests know each block by its size. */
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/macros.h"

enum { LARGE = 100000, SMALL = 100, THREADS = 4, FORKS = 40, ROUNDS = 5000, ALIGNMENT = 4096 };

#define CHECK(condition) ((condition) ? (void)0 : abort())

static void every_call(void)
{
    void *blocks[] = {
        malloc(LARGE + 1),
        calloc(LARGE + 2, 1),
        realloc(NULL, LARGE + 3),
        reallocarray(NULL, 1, LARGE + 4),
        memalign(ALIGNMENT, LARGE + 5),
        valloc(LARGE + 6),
        aligned_alloc(32, LARGE + 32),
        NULL,
    };
    CHECK(!posix_memalign(&blocks[COUNT_OF(blocks) - 1], ALIGNMENT, LARGE + 8));
    CHECK((uintptr_t)blocks[COUNT_OF(blocks) - 1] % ALIGNMENT == 0);
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        CHECK(blocks[i] && malloc_usable_size(blocks[i]) > LARGE);
        errno = EDOM;
        free(blocks[i]);
        CHECK(errno == EDOM);
    }
}

static void small_only(void)
{
    for (int i = 0; i < ROUNDS; i++)
        free(malloc(i + 1));
}

/* NOLINTBEGIN(clang-analyzer-unix.Malloc, bugprone-suspicious-realloc-usage): failure aborts */
static void resize(void)
{
    char *block = strdup("kept");
    CHECK(block = realloc(block, LARGE));
    CHECK(block = realloc(block, 50 * LARGE));
    CHECK(!realloc(block, PTRDIFF_MAX / 2) && errno == ENOMEM);
    CHECK(block = realloc(block, SMALL));
    CHECK(strcmp(block, "kept") == 0);
    free(block);
}
/* NOLINTEND(clang-analyzer-unix.Malloc, bugprone-suspicious-realloc-usage) */

static atomic_bool forks_done;

/* Threads free each other's blocks, so addresses pass between them all the time. */
static void *churn(void *unused)
{
    static void *_Atomic shared;
    for (int i = 0; i < ROUNDS || !forks_done; i++) {
        free(atomic_exchange(&shared, malloc(LARGE + i % ROUNDS)));
        if (i > ROUNDS)
            usleep(50);
    }
    return unused;
}

static void fork_under_load(void)
{
    pthread_t threads[THREADS];
    void *inherited = malloc(LARGE);
    for (int i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, churn, NULL);
    for (int i = 0; i < FORKS; i++) {
        pid_t child = fork();
        if (child == 0) {
            free(inherited);
            free(malloc(2 * LARGE));
            _exit(0);
        }
        int status;
        CHECK(waitpid(child, &status, 0) == child && status == 0);
    }
    forks_done = true;
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    free(inherited);
}

/* Enough that the tables of the preload and of the writer outgrow the threshold. */
static void many_blocks(void)
{
    static void *blocks[ROUNDS];
    for (int i = 0; i < ROUNDS; i++)
        blocks[i] = malloc(LARGE);
    for (int i = 0; i < ROUNDS; i++)
        free(blocks[i]);
}

static void leave_by_pthread_exit(void)
{
    free(malloc(LARGE));
    printf("flushed at exit");
    pthread_exit(NULL);
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*play)(void);
    } scenes[] = {
        {"every-call", every_call},   {"small-only", small_only},
        {"resize", resize},           {"fork-under-load", fork_under_load},
        {"many-blocks", many_blocks}, {"pthread-exit", leave_by_pthread_exit},
    };
    for (size_t i = 0; argc == 2 && i < COUNT_OF(scenes); i++) {
        if (strcmp(argv[1], scenes[i].name) == 0) {
            scenes[i].play();
            return 0;
        }
    }
    return 2;
}
