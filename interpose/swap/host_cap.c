/* How much host memory swapping may take. It is pinned, so the kernel can't page it out, and too
 * much of it gets processes killed. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/units.h"
#include "interpose/swap/memory.h"

enum {
    DEFAULT_SHARE = 4, /* of the machine's memory, or the container's */
    KEPT_SHARE = 10,   /* of the machine's stays available, since every rank has a cap of its own */
};

static uint64_t taken_bytes;

/* The number that follows `label` near the start of the file, or UINT64_MAX. */
static uint64_t number_in(const char *path, const char *label)
{
    char text[256] = "", *end;
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return UINT64_MAX;
    const char *at = read(file, text, sizeof text - 1) > 0 ? strstr(text, label) : NULL;
    close(file);
    uint64_t number = at ? strtoull(at += strlen(label), &end, 10) : 0;
    return at && end > at ? number : UINT64_MAX;
}

static uint64_t machine_bytes(void)
{
    return (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
}

uint64_t host_cap_bytes(void)
{
    static uint64_t cap_bytes;
    if (cap_bytes == 0) {
        uint64_t container_bytes =
            min_u64(number_in("/sys/fs/cgroup/memory.max", ""),
                    number_in("/sys/fs/cgroup/memory/memory.limit_in_bytes", ""));
        cap_bytes = settings.swap_limit_bytes
                        ? min_u64(settings.swap_limit_bytes, machine_bytes())
                        : min_u64(container_bytes, machine_bytes()) / DEFAULT_SHARE;
    }
    return cap_bytes;
}

bool host_take(uint64_t bytes)
{
    static bool warned;
    bool capped = taken_bytes + bytes > host_cap_bytes();
    uint64_t least_kib = (machine_bytes() / KEPT_SHARE + bytes) / KIB;
    if (!capped && number_in("/proc/meminfo", "MemAvailable:") >= least_kib) {
        taken_bytes += bytes;
        return true;
    }
    if (!warned)
        log_info("swapping has taken %s of host memory and stops there: %s",
                 format_size(taken_bytes).text,
                 capped ? "raise MEMPOOL_SWAP_LIMIT for more" : "the machine has little left");
    warned = true;
    return false;
}

void host_give_back(uint64_t bytes)
{
    taken_bytes -= bytes;
}

void host_forget_parent(void)
{
    taken_bytes = 0;
}
