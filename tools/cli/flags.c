#include "tools/cli/flags.h"

#include <assert.h>
#include <getopt.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/log.h"
#include "base/units.h"

enum {
    DEFAULT_TOP = 10,
    FIRST_LONG_CODE = UCHAR_MAX + 1, /* getopt_long returns this plus the flag's index */
};

static const struct {
    const char *name, *error;
} arguments[] = {
    [ARGUMENT_TEXT] = {"TEXT", NULL},
    [ARGUMENT_PATH] = {"FILE", NULL},
    [ARGUMENT_SIZE] = {"SIZE", "is not a size; use bytes, or a unit as in 512M or 1.5G"},
    [ARGUMENT_DURATION] = {"TIME", "is not a duration; use a unit as in 250ms, 5s or 2min"},
    [ARGUMENT_COUNT] = {"N", "is not a whole number"},
};

static void add_flag(flag_list *list, struct flag flag)
{
    ARRAY_PUSH(list)->flag = flag;
}

static void add_options(flag_list *list, unsigned takes)
{
    assert(option_row_count <= OPTION_ROWS_MAX);
    for (const struct option_row *row = option_rows; row < option_rows + option_row_count; row++) {
        if (!(takes & TAKES_ALL_OPTIONS) && !(takes & TAKES_POOL_OPTIONS && row->shapes_pool))
            continue;
        struct flag flag = {row->flag, 0, ARGUMENT_TEXT, NULL, row->help, row->words};
        *ARRAY_PUSH(list) = (struct listed_flag){flag, row};
    }
}

flag_list flags_of(const struct command *command, struct invocation *invocation)
{
    flag_list list = {0};
    for (const struct flag *flag = command->flags; flag && flag->name; flag++)
        add_flag(&list, *flag);
    add_options(&list, command->takes);
    if (command->takes & TAKES_TRACES) {
        add_flag(&list, (struct flag){"rank", 0, ARGUMENT_COUNT, &invocation->rank,
                                      .help = "read only the processes of this rank"});
        add_flag(&list, (struct flag){"pid", 0, ARGUMENT_COUNT, &invocation->pid,
                                      .help = "read only the process with this id"});
        add_flag(
            &list,
            (struct flag){
                "library-lines", 0, ARGUMENT_NONE, &invocation->library_lines,
                .help = "name lines inside packages such as transformers, not the calls to them"});
    }
    if (command->takes & TAKES_TOP)
        add_flag(&list, (struct flag){"top", 'n', ARGUMENT_COUNT, &invocation->top,
                                      .help = "rows in each ranking (default 10; 0 for all)"});
    if (command->takes & TAKES_JSON)
        add_flag(&list, (struct flag){"json", 0, ARGUMENT_NONE, &invocation->json,
                                      .help = "print one JSON object"});
    return list;
}

static char *join_words(const char *const *words)
{
    char *joined = must_strdup(words[0]);
    while (*++words) {
        char *longer = must_format("%s|%s", joined, *words);
        free(joined);
        joined = longer;
    }
    return joined;
}

/* An on-or-off option reads as a switch: `--audit`, or `--audit=off`. */
static bool is_switch_option(const struct listed_flag *listed)
{
    const char *const *words = listed->flag.words;
    return listed->option && words && strcmp(words[SWITCH_OFF], "off") == 0 &&
           strcmp(words[SWITCH_ON], "on") == 0;
}

char *flag_argument_name(const struct listed_flag *listed)
{
    if (is_switch_option(listed))
        return NULL;
    if (listed->flag.words)
        return join_words(listed->flag.words);
    return must_strdup(listed->option ? "VALUE" : arguments[listed->flag.kind].name);
}

char *flag_term(const struct listed_flag *listed)
{
    const struct flag *flag = &listed->flag;
    char short_form[] = {'-', flag->letter, ',', ' ', '\0'};
    char *argument = flag_argument_name(listed);
    char *term = must_format("%s--%s%s%s", flag->letter ? short_form : "", flag->name,
                             argument ? " " : "", argument ? argument : "");
    free(argument);
    return term;
}

char *flag_help(const struct listed_flag *listed)
{
    const struct option_row *row = listed->option;
    if (!row || !row->default_text || !*row->default_text || is_switch_option(listed))
        return must_strdup(listed->flag.help);
    return must_format("%s (default %s)", row->help, row->default_text);
}

static bool store_word(const struct flag *flag, const char *text)
{
    for (int i = 0; flag->words[i]; i++) {
        if (strcasecmp(flag->words[i], text) == 0) {
            *(int *)flag->target = i;
            return true;
        }
    }
    struct option_error choices;
    option_choices(&(struct option_row){.words = flag->words}, choices.text, sizeof choices.text);
    log_error("--%s=%s is not a choice; use %s", flag->name, text, choices.text);
    return false;
}

static bool store_argument(const struct flag *flag, const char *text)
{
    bool parsed = false;
    switch (flag->kind) {
    case ARGUMENT_NONE:
        *(bool *)flag->target = true;
        return true;
    case ARGUMENT_TEXT:
    case ARGUMENT_PATH:
        *(const char **)flag->target = text;
        return true;
    case ARGUMENT_WORD:
        return store_word(flag, text);
    case ARGUMENT_SIZE:
        parsed = parse_size(text, flag->target);
        break;
    case ARGUMENT_DURATION:
        parsed = parse_duration(text, flag->target);
        break;
    case ARGUMENT_COUNT:
        parsed = parse_count(text, flag->target);
        break;
    }
    if (!parsed)
        log_error("--%s=%s %s", flag->name, text, arguments[flag->kind].error);
    return parsed;
}

static bool store_option(const struct option_row *row, const char *text,
                         struct invocation *invocation)
{
    /* The error names the row's variable, and the user typed its flag. */
    struct option_row as_typed = *row;
    char *name = must_format("--%s", row->flag);
    as_typed.variable = name;
    struct option_error error;
    bool stored = options_set(&invocation->options, &as_typed, text, &error);
    if (!stored)
        log_error("%s", error.text);
    invocation->option_text[row - option_rows] = text;
    free(name);
    return stored;
}

struct getopt_tables {
    struct option *longs;
    char *shorts;
};

static struct getopt_tables getopt_tables_of(const flag_list *list, bool stop_at_operand)
{
    struct getopt_tables tables = {must_calloc(list->count + 2, sizeof *tables.longs),
                                   must_calloc(2 * list->count + sizeof "+:h", 1)};
    char *end = stpcpy(tables.shorts, stop_at_operand ? "+:h" : ":h");
    for (size_t i = 0; i < list->count; i++) {
        const struct flag *flag = &list->items[i].flag;
        int argument = flag->kind == ARGUMENT_NONE ? no_argument : required_argument;
        if (is_switch_option(&list->items[i]))
            argument = optional_argument;
        tables.longs[i] = (struct option){flag->name, argument, NULL, FIRST_LONG_CODE + (int)i};
        if (flag->letter)
            *end++ = flag->letter;
        if (flag->letter && argument == required_argument)
            *end++ = ':';
    }
    tables.longs[list->count] = (struct option){"help", no_argument, NULL, 'h'};
    return tables;
}

static const struct listed_flag *flag_with_code(const flag_list *list, int code)
{
    FOR_EACH (listed, list)
        if (code == FIRST_LONG_CODE + (listed - list->items) ||
            (code && code == listed->flag.letter))
            return listed;
    return NULL;
}

static void report_bad_flag(const struct command *command, const flag_list *list, int code,
                            const char *word)
{
    const struct listed_flag *listed = flag_with_code(list, optopt);
    if (listed)
        log_error("--%s %s; see `mempool %s --help`", listed->flag.name,
                  code == ':' ? "needs a value" : "takes no value", command->name);
    else
        log_error("%s is not a flag of `mempool %s`; see its --help",
                  optopt ? (char[]){'-', (char)optopt, '\0'} : word, command->name);
}

static enum parse_result read_flags(const struct command *command, const flag_list *list,
                                    struct getopt_tables tables, int argc, char **argv,
                                    struct invocation *invocation)
{
    for (int code; (code = getopt_long(argc, argv, tables.shorts, tables.longs, NULL)) != -1;) {
        if (code == 'h')
            return PARSE_WANTS_HELP;
        const struct listed_flag *listed = flag_with_code(list, code);
        if (!listed) {
            report_bad_flag(command, list, code, argv[optind - 1]);
            return PARSE_FAILED;
        }
        const char *text = optarg ? optarg : "on";
        if (listed->option ? !store_option(listed->option, text, invocation)
                           : !store_argument(&listed->flag, text))
            return PARSE_FAILED;
    }
    if (optind < argc && !command->operands) {
        log_error("`mempool %s` takes no argument, but got %s", command->name, argv[optind]);
        return PARSE_FAILED;
    }
    return PARSE_DONE;
}

enum parse_result flags_parse(const struct command *command, int argc, char **argv,
                              struct invocation *invocation)
{
    *invocation = (struct invocation){
        .top = DEFAULT_TOP, .rank = ANY_PROCESS, .pid = ANY_PROCESS, .options = options_default()};
    flag_list list = flags_of(command, invocation);
    struct getopt_tables tables = getopt_tables_of(&list, command->takes & TAKES_PROGRAM);

    enum parse_result result = read_flags(command, &list, tables, argc, argv, invocation);
    invocation->operands = argv + optind;
    invocation->operand_count = (size_t)(argc - optind);
    if (invocation->top == 0)
        invocation->top = UINT64_MAX;

    free(tables.longs);
    free(tables.shorts);
    free(list.items);
    return result;
}

bool invocation_has_option(const struct invocation *invocation, const char *flag)
{
    for (size_t i = 0; i < option_row_count; i++)
        if (strcmp(option_rows[i].flag, flag) == 0)
            return invocation->option_text[i];
    return false;
}
