/* One line on a terminal that shows how far a long read has come, for all readers together. Any
 * thread may call. */
#pragma once

#include <stdint.h>

/* Shows nothing unless stderr is a terminal. `total_bytes` is the size of the files to be read, or
 * 0 if unknown. */
void progress_begin(uint64_t total_bytes);

/* Readers call this as they go. */
void progress_add(uint64_t bytes);

/* Erases the line. */
void progress_end(void);
