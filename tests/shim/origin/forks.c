/* Forks while other threads make host allocations from ever new stacks, so that the shim's tables
 * are being changed at that moment. Each child allocates too. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/shim/origin/device.h"

enum {
    THREADS = 2,
    CHILDREN = 20,
    BLOCK_BYTES = 100000,
    CHILD_BLOCK_BYTES = 200000,
    PATH_BITS = 30
};

static atomic_bool is_done;

/* Each bit of `path` picks one of two calls. */
static NOINLINE void follow(unsigned path, int bits, size_t size)
{
    if (bits == 0) {
        void *volatile block = malloc(size);
        free(block);
    } else if (path % 2) {
        follow(path / 2, bits - 1, size);
    } else {
        follow(path / 2, bits - 1, size);
        __asm__ volatile("nop");
    }
}

static void *allocate_until_done(void *first_seed)
{
    unsigned seed = (uintptr_t)first_seed;
    while (!is_done)
        follow(rand_r(&seed), PATH_BITS, BLOCK_BYTES);
    return NULL;
}

int main(void)
{
    pthread_t threads[THREADS];
    follow(0, PATH_BITS, BLOCK_BYTES);
    for (uintptr_t i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, allocate_until_done, (void *)i);
    for (int i = 0; i < CHILDREN; i++) {
        if (fork() == 0) {
            follow(0, PATH_BITS, CHILD_BLOCK_BYTES);
            _exit(0);
        }
    }
    is_done = true;
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    for (int status; wait(&status) > 0;)
        if (status != 0)
            return 1;
}
