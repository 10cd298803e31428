/* Sets up the shim's part in PyTorch's CUDA allocator. PyTorch counts the devices as it initialises
 * CUDA, just before it initialises the allocator. */
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/log.h"
#include "interpose/frameworks/torch.h"
#include "interpose/frameworks/torch_allocator.h"
#include "interpose/frameworks/torch_cache.h"
#include "interpose/frameworks/torch_labels.h"
#include "interpose/frameworks/torch_pools.h"
#include "interpose/holders/torch_calls.h"
#include "interpose/memory/forward.h"
#include "interpose/process/process.h"
#include "interpose/swap/swap.h"
#include "trace/catalog.h"

EXPORT int8_t count_devices(void) __asm__(TORCH_COUNT_DEVICES);

/* PyTorch reads only one of the two. Advice to set the other would be ignored, or would hide the
 * settings that the user has. */
static const char *alloc_conf_variable(void)
{
    bool is_generic = !getenv(TORCH_CUDA_ALLOC_CONF) && getenv(TORCH_ALLOC_CONF) &&
                      torch_version() >= TORCH_ALLOC_CONF_SINCE;
    return is_generic ? TORCH_ALLOC_CONF : TORCH_CUDA_ALLOC_CONF;
}

static struct torch_methods find_methods(void)
{
    return torch_methods_find(torch_find(TORCH_COUNT_DEVICES));
}

static void replace_or_exit(const struct torch_methods *methods)
{
    const char *obstacle = torch_allocator_replace(methods);
    if (!obstacle)
        return;
    log_error("can't replace this PyTorch's allocator: %s (signature %#llx); leave out "
              "--replace-torch-allocator, or use MEMPOOL_POOL=arena MEMPOOL_FREE=barrier "
              "PYTORCH_NO_CUDA_MEMORY_CACHING=1 instead",
              obstacle, (unsigned long long)methods->signature);
    _exit(STATUS_BAD_OPTION);
}

/* A cached segment holds many tensors, so it is never idle for long. */
static bool replace_for_swapping(struct torch_methods *methods)
{
    const char *obstacle = torch_allocator_replace(methods);
    if (!obstacle && !swap_keep_for_tensors())
        obstacle = "another library allocated first";
    if (!obstacle)
        return true;
    log_error("swapping will be slow, since it sees PyTorch's segments and not its tensors. The "
              "allocator can't be replaced: %s. Try PYTORCH_NO_CUDA_MEMORY_CACHING=1 "
              "MEMPOOL_FREE=barrier",
              obstacle);
    free(methods->vtable);
    *methods = find_methods();
    return false;
}

static void start(void)
{
    if (settings.holders != SWITCH_OFF)
        torch_calls_watch();
    bool replaces = settings.replace_torch && settings.pool == POOL_ARENA;
    bool swaps = settings.swap_replaces_torch && settings.pool == POOL_ARENA &&
                 !getenv("PYTORCH_NO_CUDA_MEMORY_CACHING");
    if (!replaces && !swaps && !settings.trace)
        return;
    catalog_add_named(&process_catalog, TABLE_FACT, FACT_TORCH_ALLOC_CONF, alloc_conf_variable());
    torch_labels_start();
    struct torch_methods methods = find_methods();
    if (replaces)
        replace_or_exit(&methods);
    else if (swaps)
        replaces = replace_for_swapping(&methods);
    torch_pools_watch(&methods);
    torch_cache_watch(&methods);
    torch_methods_install(&methods);
    torch_allocator_is_replaced = replaces;
}

int8_t count_devices(void)
{
    static pthread_once_t started = PTHREAD_ONCE_INIT;
    int8_t count = THEIRS(count_devices, TORCH_COUNT_DEVICES)();
    process_configure();
    pthread_once(&started, start);
    return count;
}
