#include "interpose/cuda/hooks.h"

#include <errno.h>
#include <string.h>

#include "interpose/core/reclaim.h"
#include "interpose/cuda/handlers.h"
#include "interpose/memory/driver_memory.h"
#include "interpose/memory/nested_frees.h"
#include "interpose/process/entry.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

/* False if there is no driver. */
static NOINLINE bool enter_slowly(bool needs_no_memory)
{
    if (!driver_load())
        return false;
    unsigned flags = atomic_fetch_and(&entry_flags, ~ENTRY_DRIVER_UNKNOWN);
    unsigned holding = ENTRY_DRIVER_LOCKED | (needs_no_memory ? 0 : ENTRY_ARENA_EVICTED);
    void (*wait)(void) = submissions_paused_wait;
    if (flags & holding && wait && !shim_is_bypassed())
        wait();
    return true;
}

ALWAYS_INLINE bool enter(size_t call)
{
    if (entry_obstacle_of(call))
        entry_obstacle = entry_obstacle_of(call);
    return LIKELY(!atomic_load_explicit(&entry_flags, memory_order_acquire)) ||
           enter_slowly(entry_needs_no_memory(call));
}

/* `hooks` holds the static name, since another preload can interpose on the exported one. */
#define WRAPPER(symbol, call, ...)                                  \
    static CUresult wrap_##symbol(PARAMETERS(__VA_ARGS__))          \
    {                                                               \
        if (UNLIKELY(!enter(CALL_ID(symbol))))                      \
            return CUDA_ERROR_NOT_INITIALIZED;                      \
        if (UNLIKELY(!driver.symbol))                               \
            return CUDA_ERROR_NOT_SUPPORTED;                        \
        if (UNLIKELY(shim_is_bypassed())) {                         \
            contexts_note_bypass(driver.symbol);                    \
            REAL(symbol) stand_in = nested_stand_in(driver.symbol); \
            return stand_in(ARGUMENTS(__VA_ARGS__));                \
        }                                                           \
        int saved_errno = errno;                                    \
        CUresult status = call;                                     \
        errno = saved_errno;                                        \
        return status;                                              \
    }                                                               \
    EXPORT CUresult symbol(__VA_ARGS__) __attribute__((alias("wrap_" #symbol)));

#define WRAP_HOOKED(symbol, handler, ...) \
    WRAPPER(symbol, handler(LIST(driver.symbol, ARGUMENTS(__VA_ARGS__))), __VA_ARGS__)
/* Gated, since some of these put work on a stream, and others look up a block's mapping. */
#define WRAP_RETRIED(symbol, ...)                                                        \
    WRAPPER(symbol, RETRYING(SOME_DEVICE, GATED(driver.symbol(ARGUMENTS(__VA_ARGS__)))), \
            __VA_ARGS__)
/* Instantiating a graph looks up the mappings of its copies and fills. */
#define GATED_IF_INSTANTIATING(use, call) \
    ((use).via == VIA_GRAPH && (use).action == USE_CREATES ? GATED(call) : (call))
#define WRAP_MEASURED(symbol, use, ...)                                                         \
    WRAPPER(symbol,                                                                             \
            MEASURING(use, GATED_IF_INSTANTIATING(use, driver.symbol(ARGUMENTS(__VA_ARGS__)))), \
            __VA_ARGS__)

/* NOLINTNEXTLINE(readability-redundant-declaration): checks each row against cuda.h */
DRIVER_CALLS(WRAP_HOOKED, WRAP_RETRIED, WRAP_MEASURED, SKIP_ROW)

#define HOOK_ROW(symbol, ...)                               \
    {#symbol, wrap_##symbol, (void *const *)&driver.symbol, \
     (void *const *)&driver_unwrapped.symbol},
static const struct hook hooks[] = {DRIVER_CALLS(HOOK_ROW, HOOK_ROW, HOOK_ROW, SKIP_ROW)};

const struct hook *hook_named(const char *name)
{
    for (const struct hook *hook = hooks; hook < hooks + COUNT_OF(hooks); hook++)
        if (strcmp(hook->name, name) == 0)
            return hook;
    return NULL;
}

void *hook_for_function(void *function)
{
    for (const struct hook *hook = hooks; function && hook < hooks + COUNT_OF(hooks); hook++)
        if (*hook->real == function || *hook->unwrapped == function)
            return hook->wrapper;
    return function;
}

static CUresult substitute_wrapper(CUresult status, void **function)
{
    if (status == CUDA_SUCCESS && function)
        *function = hook_for_function(*function);
    return status;
}

CUresult hooked_get_proc_address(REAL(cuGetProcAddress) real, const char *name, void **function,
                                 int version, cuuint64_t flags)
{
    return substitute_wrapper(real(name, function, version, flags), function);
}

CUresult hooked_get_proc_address_v2(REAL(cuGetProcAddress_v2) real, const char *name,
                                    void **function, int version, cuuint64_t flags,
                                    CUdriverProcAddressQueryResult *result)
{
    return substitute_wrapper(real(name, function, version, flags, result), function);
}
