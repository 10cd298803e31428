/* Implements the API of mempool.h and the Python module. None of it starts the shim in a process
 * that hasn't used CUDA. */
#include "interpose/mempool.h"

#include <dlfcn.h>
#include <gnu/libc-version.h>
#include <link.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/macros.h"
#include "interpose/core/reclaim.h"
#include "interpose/pause/pause.h"
#include "interpose/process/process.h"
#include "interpose/process/scopes.h"
#include "trace/record/recorder.h"

static void step(void)
{
    if (process_is_active() && recorder_is_on())
        recorder_put(&(struct event){.kind = EVENT_STEP,
                                     .t_ns = clock_now_ns(),
                                     .device = NO_DEVICE,
                                     .scope = scope_current()});
}

static void trim(void)
{
    if (process_is_active() && pause_state() == PAUSE_RUNNING) /* a pause has trimmed already */
        reclaim_everything();
}

static int get_totals(int device, struct mempool_totals *out)
{
    struct totals totals = {0};
    bool known = process_is_active() && device >= MEMPOOL_ALL_DEVICES &&
                 recorder_totals(device == MEMPOOL_ALL_DEVICES ? ALL_DEVICES : device,
                                 MEMORY_DEVICE, &totals);
    *out = (struct mempool_totals){
        .held_bytes = totals.bytes[LEVEL_HELD],
        .peak_held_bytes = totals.peak_bytes[LEVEL_HELD],
        .live_bytes = totals.bytes[LEVEL_LIVE],
        .peak_live_bytes = totals.peak_bytes[LEVEL_LIVE],
        .tensor_bytes = totals.bytes[LEVEL_TENSOR],
        .peak_tensor_bytes = totals.peak_bytes[LEVEL_TENSOR],
    };
    return known;
}

/* Programs keep old copies of the header, so any change to the table needs a new name. */
EXPORT const struct mempool_api mempool_api_v1 = {
    .scope_push = scope_push,
    .scope_pop = scope_pop,
    .step = step,
    .start = recorder_resume,
    .stop = recorder_pause,
    .trim = trim,
    .totals = get_totals,
};

static int pause_process(int keep_context)
{
    if (!process_is_active())
        return MEMPOOL_NOTHING_TO_PAUSE;
    struct pause_outcome outcome = pause_self(keep_context);
    return outcome.state != PAUSE_PAUSED ? MEMPOOL_REFUSED
           : pause_is_complete(&outcome) ? MEMPOOL_PAUSED
                                         : MEMPOOL_PARTLY_PAUSED;
}

static int resume_process(void)
{
    return !process_is_active() || pause_resume_self().state == PAUSE_RUNNING;
}

EXPORT const struct mempool_pause_api mempool_pause_api_v1 = {pause_process, resume_process};

/* Set if the library follows libc in the search order, as after dlopen. The program then gets
 * libc's dlsym and not ours, so no driver call is intercepted. */
EXPORT int mempool_loaded_late;

static const struct link_map *library_at(const void *address)
{
    struct link_map *library = NULL;
    dladdr1(address, &(Dl_info){0}, (void **)&library, RTLD_DL_LINKMAP);
    return library;
}

__attribute__((constructor)) static void check_load_order(void)
{
    const struct link_map *shim = library_at(step);
    for (const struct link_map *at = library_at(gnu_get_libc_version()); at; at = at->l_next)
        mempool_loaded_late |= at == shim;
    if (mempool_loaded_late)
        log_error("libmempool.so was loaded too late to see CUDA's calls; start the program with "
                  "`mempool run` or LD_PRELOAD");
}
