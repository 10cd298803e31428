/* The pthread_atfork handler: a child starts with no blocks and a trace of its own (rule 10). */
#include <pthread.h>

#include "base/thread.h"
#include "interpose/control/imports.h"
#include "interpose/control/service.h"
#include "interpose/core/allocations.h"
#include "interpose/core/quiesce.h"
#include "interpose/core/state/arena_ranges.h"
#include "interpose/core/state/capture.h"
#include "interpose/core/state/context.h"
#include "interpose/core/stream_frees.h"
#include "interpose/frameworks/arrays/arrays.h"
#include "interpose/frameworks/torch_labels.h"
#include "interpose/memory/driver_objects.h"
#include "interpose/memory/driver_pools.h"
#include "interpose/process/lock.h"
#include "interpose/process/neighbours.h"
#include "interpose/process/origin.h"
#include "interpose/process/process.h"
#include "interpose/process/submissions.h"
#include "interpose/swap/swap.h"

/* Another thread may have left the tables half updated, and the child can't use its parent's
 * contexts. So it drops the tables unread, and fork needs no lock. */
static void atfork_child(void)
{
    threads_atfork_child();
    process_atfork_child();
    origin_atfork_child();
    torch_labels_atfork_child();
    arrays_atfork_child();
    shim_lock_atfork_child();
    devices_atfork_child();
    contexts_atfork_child();
    arena_ranges_atfork_child();
    allocations_atfork_child();
    captures_atfork_child();
    driver_objects_atfork_child();
    driver_pools_atfork_child();
    stream_frees_atfork_child();
    submissions_atfork_child();
    swap_atfork_child();
    quiesce_atfork_child();
    neighbours_atfork_child();
    service_atfork_child();
    imports_atfork_child();
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, atfork_child);
}
