/* Lists a command's flags, both its own and the shared ones, and parses them with getopt_long. */
#pragma once

#include "tools/alloc.h"
#include "tools/command.h"

struct listed_flag {
    struct flag flag;
    const struct option_row *option; /* NULL unless it stands for one of the shim's options */
};

typedef ARRAY_OF(struct listed_flag) flag_list;

/* In the order of --help, without --help itself. The shared flags' targets point into
 * `invocation`. The caller frees the items. */
flag_list flags_of(const struct command *command, struct invocation *invocation);

/* "SIZE", "fine|round|naive|off" and the like, for the caller to free; NULL if it takes nothing. */
char *flag_argument_name(const struct listed_flag *listed);

/* "-n, --top N", for the caller to free. */
char *flag_term(const struct listed_flag *listed);

/* The help text, with an option's default, for the caller to free. */
char *flag_help(const struct listed_flag *listed);

enum parse_result { PARSE_DONE, PARSE_WANTS_HELP, PARSE_FAILED /* after one line on stderr */ };

/* `argv[0]` is the command's name. May reorder `argv`, and `invocation` points into it. */
enum parse_result flags_parse(const struct command *command, int argc, char **argv,
                              struct invocation *invocation);
