#include "tools/cli/manual.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "tools/cli/flags.h"
#include "tools/cli/help.h"

/* One line of text; a newline within it starts a paragraph. */
static void print_roff(const char *text)
{
    static const char *const escapes[UCHAR_MAX + 1] = {
        ['\n'] = "\n.PP\n\\&", ['-'] = "\\-", ['\\'] = "\\e", ['`'] = "\\(ga", ['^'] = "\\(ha"};
    fputs("\\&", stdout); /* so that a leading dot is not read as a roff request */
    for (; *text; text++) {
        const char *escape = escapes[(unsigned char)*text];
        fputs(escape ? escape : (char[]){*text, '\0'}, stdout);
    }
    putchar('\n');
}

/* Frees both strings. */
static void print_item(char *term, char *explanation)
{
    fputs(".TP\n.B\n", stdout);
    print_roff(term);
    print_roff(explanation);
    free(term);
    free(explanation);
}

static void print_command(const struct command *command)
{
    fputs(".SS\n", stdout);
    char *usage = help_usage(command);
    print_roff(usage);
    free(usage);
    print_roff(command->description ? command->description : command->summary);

    struct invocation unused;
    flag_list flags = flags_of(command, &unused);
    FOR_EACH (listed, &flags)
        print_item(flag_term(listed), flag_help(listed));
    free(flags.items);
}

static struct option_error choices_of(const struct option_row *row)
{
    struct option_error choices;
    option_choices(row, choices.text, sizeof choices.text);
    return choices;
}

void manual_print_man_page(void)
{
    puts(".TH MEMPOOL 1 \"\" \"mempool " MEMPOOL_VERSION "\"\n"
         ".nr HY 0\n.nh\n.ad l\n" /* or names of variables would be hyphenated */
         ".SH NAME\nmempool \\- " HELP_TAGLINE "\n"
         ".SH SYNOPSIS\n.B mempool\n.I COMMAND\n.RI [ FLAGS ]\n.RI [ ARGUMENT ...]\n"
         ".SH DESCRIPTION");
    print_roff("`mempool run` puts a pool under a CUDA program and writes its allocations to a "
               "trace. The other commands answer questions from that trace.\n" HELP_TRACES);
    puts(".SH COMMANDS");
    for (const struct command *const *command = command_table; *command; command++)
        print_command(*command);
    puts(".SH ENVIRONMENT");
    for (const struct option_row *row = option_rows; row < option_rows + option_row_count; row++)
        print_item(
            must_format("%s%s%s", row->variable, *row->default_text ? "=" : "", row->default_text),
            must_format("%s; takes %s", row->help, choices_of(row).text));
    puts(".SH EXIT STATUS");
    print_roff(HELP_STATUS);
}

void manual_print_options_table(void)
{
    puts("| Variable | Flag | Default | Takes | Meaning |\n|---|---|---|---|---|");
    for (const struct option_row *row = option_rows; row < option_rows + option_row_count; row++) {
        const char *quote = *row->default_text ? "`" : "";
        printf("| `%s` | `--%s` | %s%s%s | %s | %s |\n", row->variable, row->flag, quote,
               row->default_text, quote, choices_of(row).text, row->help);
    }
}
