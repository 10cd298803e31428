/* The list of all commands. */
#include "tools/command.h"

/* One a line, in the order that --help lists them. */
// clang-format off
#define COMMANDS(X) \
    X(run) \
    X(stats) \
    X(peak) \
    X(added) \
    X(spikes) \
    X(leaks) \
    X(holders) \
    X(top) \
    X(metrics) \
    X(diff) \
    X(fit) \
    X(check) \
    X(report) \
    X(export) \
    X(replay) \
    X(plan) \
    X(trim) \
    X(pause) \
    X(resume) \
    X(doctor) \
    X(manual) \
    X(path)
// clang-format on

#define DECLARE(name) extern const struct command name##_command;
#define ADDRESS(name) &name##_command,

COMMANDS(DECLARE)

const struct command *const command_table[] = {COMMANDS(ADDRESS) NULL};
