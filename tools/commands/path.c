/* mempool path: where the libraries are. */
#include <stdio.h>
#include <stdlib.h>

#include "tools/command.h"
#include "tools/launch/preload.h"

static bool with_host;

static int print_path(const struct invocation *invocation)
{
    (void)invocation;
    char *shim = preload_find(SHIM_LIBRARY);
    char *host = shim && with_host ? preload_find(HOST_LIBRARY) : NULL;
    bool found = shim && (host || !with_host);
    if (found)
        printf("%s%s%s\n", host ? host : "", host ? ":" : "", shim);
    free(host);
    free(shim);
    return found ? STATUS_OK : STATUS_BAD_INPUT;
}

const struct command path_command = {
    .name = "path",
    .summary = "print the shim's path, for LD_PRELOAD",
    .description = "Prints the path of " SHIM_LIBRARY ", for launchers and containers: "
                   "LD_PRELOAD=$(mempool path) python train.py",
    .flags = (const struct flag[]){{"host", 0, ARGUMENT_NONE, &with_host,
                                    .help = "add the library that traces host allocations"},
                                   {0}},
    .run = print_path,
};
