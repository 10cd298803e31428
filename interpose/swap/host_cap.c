/* Limits the host memory that swapping takes. It is pinned, so Linux can't page it out, and too
 * much of it invokes the OOM killer. */
#include "base/log.h"
#include "base/units.h"
#include "interpose/process/host_memory.h"
#include "interpose/swap/memory.h"

enum { DEFAULT_SHARE = 4 }; /* of the machine's memory, or the cgroup's */

static uint64_t taken_bytes;

uint64_t host_cap_bytes(void)
{
    static uint64_t cap_bytes;
    if (cap_bytes == 0) {
        uint64_t total_bytes = host_memory().total_bytes;
        cap_bytes = settings.swap_limit_bytes ? min_u64(settings.swap_limit_bytes, total_bytes)
                                              : total_bytes / DEFAULT_SHARE;
    }
    return cap_bytes;
}

bool host_acquire(uint64_t bytes)
{
    static bool warned;
    bool capped = taken_bytes + bytes > host_cap_bytes();
    if (!capped && host_memory().spare_bytes >= bytes) {
        taken_bytes += bytes;
        return true;
    }
    if (!warned)
        log_info("swapping has taken %s of host memory and stops there: %s",
                 format_size(taken_bytes).text,
                 capped ? "raise MEMPOOL_SWAP_LIMIT for more" : "the host has little left");
    warned = true;
    return false;
}

void host_release(uint64_t bytes)
{
    taken_bytes -= bytes;
}

void host_atfork_child(void)
{
    taken_bytes = 0;
}
