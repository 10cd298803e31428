/* How much host memory the process can take without invoking the OOM killer, from /proc/meminfo and
 * its cgroups. Keeps no state; any thread may call. */
#pragma once

#include <stdint.h>

/* The minimum over the machine and the cgroups that the process is in. */
struct host_memory {
    uint64_t total_bytes, spare_bytes;
};

struct host_memory host_memory(void);
