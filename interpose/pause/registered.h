/* Whether another device may be using the process's GPU memory. A network card or a storage driver
 * is given physical pages by a kernel module, with no CUDA call that the shim could see, and would
 * go on using them after they were freed. Keeps no state; any thread may call. */
#pragma once

#include <stdbool.h>

/* True if the process has such a device open, or if that can't be told. */
bool memory_may_be_registered(void);
