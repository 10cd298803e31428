/* Finds the libraries that were built or installed with this command, and adds them to LD_PRELOAD.
 * It changes the environment, so call it while there is only one thread. */
#pragma once

#include <stdbool.h>

#define SHIM_LIBRARY "libmempool.so"
#define HOST_LIBRARY "libmempool-host.so"

/* The absolute path, for the caller to free: beside the command, or where pip or `make install`
 * puts it. NULL, after one line on stderr, if it isn't there. */
char *preload_find(const char *library);

/* Adds the shim, and the host library if asked, to this process's LD_PRELOAD, and keeps what is
 * there. False after one line on stderr. */
bool preload_add(bool with_host);
