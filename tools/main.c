/* The mempool command: finds the subcommand, reads its flags and runs it. */
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "base/nearest.h"
#include "tools/cli/flags.h"
#include "tools/cli/help.h"
#include "tools/command.h"
#include "tools/output/text.h"

enum { MOST_TYPOS = 2 };

static const struct command *find_command(const char *name)
{
    const char *nearest = NULL;
    for (const struct command *const *command = command_table; *command; command++) {
        if (strcmp((*command)->name, name) == 0)
            return *command;
        if (edit_distance(name, strlen(name), (*command)->name) <= MOST_TYPOS)
            nearest = (*command)->name;
    }
    if (nearest)
        log_error("%s is not a command; did you mean %s?", name, nearest);
    else
        log_error("%s is not a command; see `mempool --help`, or try `mempool run %s`", name, name);
    return NULL;
}

static int run_subcommand(int argc, char **argv)
{
    const struct command *command = find_command(argv[0]);
    if (!command)
        return STATUS_BAD_INPUT;

    struct invocation invocation;
    enum parse_result result = flags_parse(command, argc, argv, &invocation);
    if (result == PARSE_WANTS_HELP) {
        help_print_command(command);
        return STATUS_OK;
    }
    return result == PARSE_DONE ? command->run(&invocation) : STATUS_BAD_INPUT;
}

static int dispatch(int argc, char **argv)
{
    if (argc < 2) {
        log_error("no command given; see `mempool --help`");
        return STATUS_BAD_INPUT;
    }
    const char *word = argv[1];
    if (strcmp(word, "help") == 0 && argc > 2)
        return run_subcommand(2, (char *[]){argv[2], "--help", NULL});
    if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0) {
        help_print_overview();
        return STATUS_OK;
    }
    if (strcmp(word, "--version") == 0) {
        puts("mempool " MEMPOOL_VERSION);
        return STATUS_OK;
    }
    if (word[0] == '-') {
        log_error("%s must follow a command; see `mempool --help`", word);
        return STATUS_BAD_INPUT;
    }
    return run_subcommand(argc - 1, argv + 1);
}

int main(int argc, char **argv)
{
    text_start();
    int status = dispatch(argc, argv);
    if (fflush(stdout) == 0 && !ferror(stdout))
        return status;
    log_error("can't write the output: %s", strerror(errno));
    return STATUS_BAD_INPUT;
}
