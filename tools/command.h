/* The interface of a subcommand. Each declares its flags as data, from which the parser, --help,
 * the man page and bash completion are generated. To add one: define `const struct command
 * NAME_command` in tools/commands/NAME.c and add NAME to the list in tools/command_table.c. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/options.h"

enum exit_status {
    STATUS_OK,
    STATUS_FAILED_CHECK,
    STATUS_BAD_INPUT,
    STATUS_CANNOT_EXECUTE = 126, /* these two are the shell's, for a program that won't start */
    STATUS_NOT_FOUND,
};

/* What a flag takes, and the type of the variable that its `target` points to. */
enum argument_kind {
    ARGUMENT_NONE,     /* bool */
    ARGUMENT_TEXT,     /* const char * */
    ARGUMENT_PATH,     /* const char *; completed as a file name */
    ARGUMENT_SIZE,     /* uint64_t, in bytes */
    ARGUMENT_DURATION, /* uint64_t, in nanoseconds */
    ARGUMENT_COUNT,    /* uint64_t */
    ARGUMENT_WORD,     /* int: the index into `words` */
};

struct flag {
    const char *name; /* without the dashes; NULL ends a list */
    char letter;      /* 0 if it has no short form */
    enum argument_kind kind;
    void *target;             /* left as it is unless the flag is given */
    const char *help;         /* lower case, no full stop; name the default if there is one */
    const char *const *words; /* ARGUMENT_WORD: the choices, NULL-terminated */
};

/* Flags that several commands share. They arrive in struct invocation. */
enum shared_flags {
    TAKES_JSON = 1 << 0,         /* --json */
    TAKES_TRACES = 1 << 1,       /* --rank, --pid, --library-lines; the operands are traces */
    TAKES_TOP = 1 << 2,          /* --top */
    TAKES_POOL_OPTIONS = 1 << 3, /* the option rows that shape a pool */
    TAKES_ALL_OPTIONS = 1 << 4,  /* every option row */
    TAKES_PROGRAM = 1 << 5,      /* the first operand ends our flags */
};

#define ANY_PROCESS UINT64_MAX
#define OPTION_ROWS_MAX 32

struct invocation {
    char **operands; /* NULL-terminated */
    size_t operand_count;
    bool json;
    bool library_lines;
    uint64_t top;                             /* rows in a ranked table */
    uint64_t rank, pid;                       /* or ANY_PROCESS */
    struct options options;                   /* the defaults, overridden by flags */
    const char *option_text[OPTION_ROWS_MAX]; /* as typed, by row; NULL if not given */
};

struct command {
    const char *name;
    const char *operands;    /* for the usage line: "[TRACE...]"; NULL if it takes none */
    const char *summary;     /* one line, lower case, no full stop */
    const char *description; /* sentences; a newline starts a paragraph */
    unsigned takes;          /* enum shared_flags */
    const struct flag *flags;
    /* Returns an exit_status, after one log_error line if that is STATUS_BAD_INPUT. */
    int (*run)(const struct invocation *invocation);
};

/* In the order of --help; NULL-terminated. */
extern const struct command *const command_table[];

/* Whether the option's flag, such as "pool", was on the command line. */
bool invocation_has_option(const struct invocation *invocation, const char *flag);
