/* mempool run: sets up the environment, then becomes the program. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "tools/alloc.h"
#include "tools/command.h"
#include "tools/launch/new_run.h"
#include "tools/launch/preload.h"

static bool traces_host;

/* Flags override the variables. A bad variable is refused now, not at the first CUDA call, which
 * may be minutes away. */
static bool export_options(const struct invocation *invocation, struct options *options)
{
    for (size_t i = 0; i < option_row_count; i++) {
        const char *text = invocation->option_text[i];
        if (text)
            must(setenv(option_rows[i].variable, text, true) == 0 ? options : NULL);
    }
    struct option_error error;
    if (options_from_environment(options, &error))
        return true;
    log_error("%s", error.text);
    return false;
}

static int run(const struct invocation *invocation)
{
    const char *program = invocation->operands[0];
    if (!program) {
        log_error("no program to run; try `mempool run python train.py`");
        return STATUS_BAD_INPUT;
    }
    struct options options;
    if (!export_options(invocation, &options) || !preload_add(traces_host))
        return STATUS_BAD_INPUT;
    new_run_begin(options.trace);

    execvp(program, invocation->operands);
    int cause = errno;
    log_error("can't run %s: %s", program, strerror(cause));
    return cause == ENOENT ? STATUS_NOT_FOUND : STATUS_CANNOT_EXECUTE;
}

const struct command run_command = {
    .name = "run",
    .operands = "PROGRAM [ARGUMENT...]",
    .summary = "run a program under the shim",
    .description =
        "Runs PROGRAM, and all that it starts, with the shim added to LD_PRELOAD. The process "
        "becomes PROGRAM, so signals and the exit status are its own.\n"
        "Each flag but --host sets the variable of the same name: --trace-limit sets "
        "MEMPOOL_TRACE_LIMIT.",
    .takes = TAKES_ALL_OPTIONS | TAKES_PROGRAM,
    .flags = (const struct flag[]){{"host", 0, ARGUMENT_NONE, &traces_host,
                                    .help = "trace large host allocations too; needs no GPU"},
                                   {0}},
    .run = run,
};
