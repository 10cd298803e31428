/* mempool manual: the man page, bash completion and the table of settings. */
#include "tools/cli/manual.h"

#include "tools/command.h"

enum manual_format { FORMAT_MAN, FORMAT_BASH, FORMAT_OPTIONS };

static int format = FORMAT_MAN;

static int run(const struct invocation *invocation)
{
    static void (*const printers[])(void) = {
        [FORMAT_MAN] = manual_print_man_page,
        [FORMAT_BASH] = manual_print_bash_completion,
        [FORMAT_OPTIONS] = manual_print_options_table,
    };
    (void)invocation;
    printers[format]();
    return STATUS_OK;
}

static const struct flag flags[] = {
    {"format", 0, ARGUMENT_WORD, &format,
     "the man page (default), bash completion, or the settings as a Markdown table",
     (const char *const[]){"man", "bash", "options", NULL}},
    {0},
};

const struct command manual_command = {
    .name = "manual",
    .summary = "print the man page, or bash completion",
    .description = "Read the man page with `mempool manual | man -l -`. Turn on completion with "
                   "`source <(mempool manual --format bash)`.",
    .flags = flags,
    .run = run,
};
