/* A forked child starts with nothing of the parent's (rule 10). */
#include <pthread.h>

#include "interpose/core/allocations.h"
#include "interpose/core/capture.h"
#include "interpose/core/context.h"
#include "interpose/core/stream_frees.h"
#include "interpose/memory/driver_pools.h"
#include "interpose/process/lock.h"
#include "interpose/process/origin.h"
#include "interpose/process/process.h"
#include "interpose/swap/swap.h"

/* The child has the parent's tables in whatever state another thread left them, and can use none of
 * the parent's contexts. So it forgets them without reading them, and fork needs no lock. */
static void forget_parent(void)
{
    process_forget_parent();
    origin_forget_parent();
    shim_lock_forget_parent();
    devices_forget_parent();
    contexts_forget_parent();
    allocations_forget_parent();
    captures_forget_parent();
    reserved_forget_parent();
    stream_frees_forget_parent();
    swap_forget_parent();
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_parent);
}
