/* A progress line on stderr for long reads, shared by all readers. Any thread may call. */
#pragma once

#include <stdint.h>

/* Shows nothing unless stderr is a terminal. `total_bytes` is the size of the files to be read, or
 * 0 if unknown. */
void progress_begin(uint64_t total_bytes);

/* Readers call this as they go. */
void progress_add(uint64_t bytes);

/* Erases the line. */
void progress_end(void);
