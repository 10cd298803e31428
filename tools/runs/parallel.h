/* A parallel for loop, over the cores in this process's affinity mask. */
#pragma once

#include <stddef.h>

unsigned core_count(void);

/* Calls `body` for each index below `count`, handed out in order, and returns when all have
 * returned. The caller's thread is one of the workers. */
void parallel_for(size_t count, void (*body)(size_t index, void *context), void *context);
