/* Prints --help on stdout, from the command table. */
#pragma once

#include "tools/command.h"

#define HELP_TAGLINE "pool, trace and explain the GPU memory of any CUDA program"

#define HELP_TRACES                                                                                \
    "A TRACE is a file, plain or compressed, a folder, the id of a running process, or - for "     \
    "standard input; the default is the folder mempool-traces, and of a folder the newest run is " \
    "read. Processes are one run if one `mempool run` started them, they share a job id, or they " \
    "overlap in time."

#define HELP_STATUS \
    "The exit status is 0 for success, 1 for a failed check and 2 for bad use or bad input."

/* "mempool stats [FLAGS] [TRACE...]", for the caller to free. */
char *help_usage(const struct command *command);

void help_print_overview(void);
void help_print_command(const struct command *command);
