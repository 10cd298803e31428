#include "interpose/process/sharing.h"

#include <link.h>
#include <pthread.h>
#include <sched.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/units.h"

#define POLL_EVERY_NS (20 * NS_PER_US) /* less than a dlopen takes */
/* A fork from a signal handler may have interrupted the very poll that it waits for. */
#define LONGEST_FORK_WAIT_NS (100 * NS_PER_MS)

atomic_bool sharing_seen;
THREAD_LOCAL uint64_t sharing_next_poll_ns;

static atomic_ullong loads_checked;

/* dl_iterate_phdr holds a lock that glibc doesn't reset in a forked child, whose next dlopen would
 * hang. So polls and forks keep out of each other's way. */
static atomic_uint polls, forks;

void sharing_note(const char *reason)
{
    if (!atomic_exchange(&sharing_seen, true))
        log_debug("device memory may be shared, because the process has %s", reason);
}

static bool shares_memory(const char *path)
{
    static const char *const prefixes[] = {"libmpi",    "libucp",     "libuct",    "libibverbs",
                                           "libfabric", "libnvshmem", "libcufile", "libgdrapi"};
    const char *name = basename(path);
    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
        if (strncmp(name, prefixes[i], strlen(prefixes[i])) == 0)
            return true;
    return false;
}

struct library_scan {
    unsigned long long loads;
    bool found;
};

static int visit_library(struct dl_phdr_info *info, size_t size, void *data)
{
    (void)size;
    struct library_scan *scan = data;
    scan->loads = info->dlpi_adds;
    return scan->loads == loads_checked || (scan->found = shares_memory(info->dlpi_name));
}

void sharing_check_libraries(uint64_t now_ns)
{
    struct library_scan scan = {loads_checked, false};
    polls++;
    if (forks == 0) {
        sharing_next_poll_ns = now_ns + POLL_EVERY_NS;
        dl_iterate_phdr(visit_library, &scan);
    }
    polls--;
    if (scan.found)
        sharing_note("loaded a library for MPI, RDMA or direct storage");
    else if (scan.loads != loads_checked)
        loads_checked = scan.loads;
}

static void before_fork(void)
{
    forks++;
    for (uint64_t deadline_ns = clock_now_ns() + LONGEST_FORK_WAIT_NS;
         polls > 0 && clock_now_ns() < deadline_ns;)
        sched_yield();
}

static void after_fork_in_parent(void)
{
    forks--;
}

static void after_fork_in_child(void)
{
    forks = polls = 0;
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}
