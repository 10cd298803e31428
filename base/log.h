/* Prints one-line messages on stderr, each starting with "mempool: ". A line is one write(2), with
 * control characters replaced. It is dropped if stderr has no reader, or if the program has reused
 * descriptor 2 for a file. Keeps errno; any thread may call. */
#pragma once

#include "base/options.h"

void log_set_level(enum log_level level);

#define PRINTF_LIKE __attribute__((format(printf, 1, 2)))
PRINTF_LIKE void log_error(const char *format, ...); /* always: errors and warnings */
PRINTF_LIKE void log_info(const char *format, ...);  /* unless MEMPOOL_LOG=quiet */
PRINTF_LIKE void log_debug(const char *format, ...); /* with MEMPOOL_LOG=debug */
