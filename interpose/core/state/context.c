#include "interpose/core/state/context.h"

#include <stdlib.h>

#include "base/clock.h"
#include "interpose/process/lock.h"
#include "interpose/process/process.h"
#include "trace/record/recorder.h"

struct context *contexts;
atomic_bool pooling_disabled;

struct context *context_primary(int device)
{
    struct context *context = contexts;
    while (context && !(context->primary && context->device == device))
        context = context->next;
    return context;
}

struct context *context_owning(CUcontext handle, int device)
{
    struct context *context = context_of(handle);
    return context ? context : context_primary(device);
}

struct context *context_after(uint64_t id)
{
    struct context *context = contexts;
    while (context && context->id <= id)
        context = context->next;
    return context;
}

struct context *context_with_id(uint64_t id)
{
    struct context *context = context_after(id - 1);
    return context && context->id == id ? context : NULL;
}

bool context_reaches(const struct context *other, const struct context *owner)
{
    return other == owner || addr_map_get(&owner->peers, other->id);
}

/* The link that points to `context`; the list's end if it isn't there. */
static struct context **link_to(const struct context *context)
{
    struct context **link = &contexts;
    while (*link && *link != context)
        link = &(*link)->next;
    return link;
}

struct context *context_add(CUcontext handle, int device, bool primary,
                            void (*teardown_contents)(struct context *))
{
    static uint64_t last_id;
    /* The handle is being reused before the thread that destroyed its context has told us. */
    struct context *previous = context_of(handle);
    if (previous)
        context_teardown(previous);

    struct context *context = aligned_alloc(_Alignof(struct context), sizeof *context);
    if (!context)
        return NULL;
    /* A plan and swapping call the driver, and write what devices share, without dropping the lock.
     */
    if (settings.plan == PLAN_OFF && settings.swap == SWAP_OFF)
        shim_locks_add(device);
    *context = (struct context){
        .handle = handle,
        .id = ++last_id,
        .device = device,
        .primary = primary,
        .teardown_contents = teardown_contents,
        .peers = ADDR_MAP_OF(bool),
        .router = ROUTER_EMPTY,
    };
    for (unsigned index = 0; index < SOURCES; index++)
        context->sources[index] = (struct source){.context = context, .index = index};
    *link_to(NULL) = context;
    return context;
}

void context_close(struct context *context)
{
    context->closing = true;
    while (context->users > 0 && shim_pause())
        continue;
}

void context_teardown(struct context *context)
{
    struct context **link = link_to(context);
    if (!*link)
        return;
    *link = context->next;

    context->teardown_contents(context);
    addr_map_clear(&context->peers);
    router_clear(&context->router);
    for (struct context *other = contexts; other; other = other->next) {
        bool *peer = addr_map_get(&other->peers, context->id);
        if (peer)
            addr_map_remove(&other->peers, peer);
    }

    devices[context->device].driver_bytes -= context->driver_bytes;
    recorder_put(&(struct event){
        .kind = EVENT_CONTEXT_END,
        .t_ns = clock_now_ns(),
        .addr = (uintptr_t)context->handle,
        .size = context->driver_bytes,
        .device = context->device,
    });
}

void context_finish_closing(struct context *context, bool died)
{
    if (died) {
        context_teardown(context);
        if (context->users == 0) /* it has users only if the shim is abandoned */
            free(context);
    } else {
        context->closing = false;
    }
}

void contexts_note_bypass(const void *call)
{
    const void *enders[] = {driver.cuCtxDestroy,
                            driver.cuCtxDestroy_v2,
                            driver.cuCtxDetach,
                            driver.cuDevicePrimaryCtxRelease,
                            driver.cuDevicePrimaryCtxRelease_v2,
                            driver.cuDevicePrimaryCtxReset,
                            driver.cuDevicePrimaryCtxReset_v2,
                            driver.cuGreenCtxDestroy};
    for (size_t i = 0; i < COUNT_OF(enders); i++)
        if (call == enders[i])
            pooling_disabled = true;
}

void contexts_atfork_child(void)
{
    contexts = NULL;
}
