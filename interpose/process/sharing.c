/* Libraries are found in /proc/self/maps. dl_iterate_phdr would wait for any thread that holds the
 * dynamic loader's lock, and could leave it locked in a forked child. */
#include "interpose/process/sharing.h"

#include <dlfcn.h>
#include <link.h>
#include <string.h>

#include "base/cancel.h"
#include "base/log.h"
#include "base/units.h"
#include "interpose/cuda/driver/next.h"
#include "interpose/stacks/maps.h"

/* How glibc's _rtld_global starts. */
struct loader_state {
    const struct link_map *first_library;
    _Atomic unsigned library_count;
};

atomic_bool sharing_seen, sharing_has_nccl;
static const struct loader_state *loader; /* NULL if its layout is not that one */
static _Atomic uint64_t version_checked = UINT64_MAX;

void sharing_note(const char *reason)
{
    if (!atomic_exchange(&sharing_seen, true))
        log_debug("device memory may be shared, because the process has %s", reason);
}

static bool shares_memory(const char *path)
{
    static const char *const prefixes[] = {
        "libmpi",    "libucp",    "libuct",     "libibverbs",       "libfabric", "libnvshmem",
        "libcufile", "libgdrapi", "libnvcuvid", "libnvidia-encode", "libnvoptix"};
    const char *name = basename(path);
    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
        if (strncmp(name, prefixes[i], strlen(prefixes[i])) == 0)
            return true;
    return false;
}

static NOINLINE void check_libraries(uint64_t version)
{
    HOLD_CANCELLATION();
    struct maps maps;
    maps_read(&maps);
    for (size_t i = 0; i < maps.count; i++)
        if (shares_memory(maps.items[i].path))
            sharing_note("loaded a library for MPI, RDMA, direct storage, video or ray tracing");
    maps_free(&maps);
    version_checked = version;
}

unsigned sharing_library_count(void)
{
    return loader ? loader->library_count : 0;
}

/* The list is read again whenever the number of libraries changes, or failing that each second. */
void sharing_poll_libraries(uint64_t now_ns)
{
    uint64_t version = LIKELY(loader) ? loader->library_count : now_ns / NS_PER_S;
    if (UNLIKELY(version != version_checked) && !sharing_is_possible())
        check_libraries(version);
}

__attribute__((constructor)) static void find_loader(void)
{
    const struct loader_state *state = lookup_next(RTLD_NEXT, "_rtld_global");
    const struct r_debug *debug = lookup_next(RTLD_NEXT, "_r_debug");
    if (state && debug && state->first_library == debug->r_map)
        loader = state;
}
