/* Sets up the shim's part in PyTorch's CUDA allocator. PyTorch counts the devices as it initialises
 * CUDA, just before it initialises the allocator. */
#include <pthread.h>
#include <stdlib.h>

#include "interpose/frameworks/torch.h"
#include "interpose/frameworks/torch_allocator.h"
#include "interpose/frameworks/torch_labels.h"
#include "interpose/frameworks/torch_pools.h"
#include "interpose/memory/forward.h"
#include "interpose/process/process.h"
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

static void start(void)
{
    bool replaces = settings.replace_torch && settings.pool == POOL_ARENA;
    if (!replaces && !settings.trace)
        return;
    catalog_add_named(&process_catalog, TABLE_FACT, FACT_TORCH_ALLOC_CONF, alloc_conf_variable());
    torch_labels_start();
    struct torch_methods methods = torch_methods_find(torch_find(TORCH_COUNT_DEVICES));
    torch_pools_watch(&methods);
    if (replaces)
        torch_allocator_replace(&methods);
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
