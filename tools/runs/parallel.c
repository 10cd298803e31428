#include "tools/runs/parallel.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "base/units.h"

enum { MOST_WORKERS = 64 }; /* each holds a trace's buffers and ledger, so this bounds memory */

struct loop {
    atomic_size_t next;
    size_t count;
    void (*body)(size_t index, void *context);
    void *context;
};

unsigned core_count(void)
{
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        return MOST_WORKERS; /* more cores than a cpu_set_t holds */
    return (unsigned)min_u64(CPU_COUNT(&allowed), MOST_WORKERS);
}

static void *work(void *argument)
{
    struct loop *loop = argument;
    for (size_t index; (index = atomic_fetch_add(&loop->next, 1)) < loop->count;)
        loop->body(index, loop->context);
    return NULL;
}

void parallel_for(size_t count, void (*body)(size_t index, void *context), void *context)
{
    struct loop loop = {.count = count, .body = body, .context = context};
    pthread_t helpers[MOST_WORKERS];
    size_t wanted = minus_or_zero(min_u64(core_count(), count), 1);
    size_t started = 0;
    while (started < wanted && pthread_create(&helpers[started], NULL, work, &loop) == 0)
        started++;
    work(&loop);
    while (started > 0)
        pthread_join(helpers[--started], NULL);
}
