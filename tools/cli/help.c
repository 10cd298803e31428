#include "tools/cli/help.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tools/cli/flags.h"
#include "tools/output/text.h"

enum { SUMMARY_COLUMN = 14, FLAG_HELP_COLUMN = 30 };

/* A term, and its explanation from `column` on: beside it if there is room, else below. */
static void print_entry(const char *term, const char *explanation, int column)
{
    int used = printf("  %s", term);
    if (used + 2 > column) {
        putchar('\n');
        used = 0;
    }
    printf("%*s", column - used, "");
    text_print_hanging(explanation, (size_t)column);
}

void help_print_overview(void)
{
    puts("mempool: " HELP_TAGLINE "\n\n"
         "Usage: mempool run python train.py\n"
         "       mempool stats\n\n"
         "Commands:");
    for (const struct command *const *command = command_table; *command; command++)
        print_entry((*command)->name, (*command)->summary, SUMMARY_COLUMN);
    puts("\n`mempool COMMAND --help` says more, and `mempool --version` gives the version.");
    text_print(HELP_STATUS);
}

static void print_flag(const struct listed_flag *listed)
{
    const struct flag *flag = &listed->flag;
    char *argument = flag_argument_name(listed);
    char *term =
        must_format("%s--%s%s%s", flag->letter ? (char[]){'-', flag->letter, ',', ' ', 0} : "",
                    flag->name, argument ? " " : "", argument ? argument : "");
    char *help = flag_help(listed);
    print_entry(term, help, FLAG_HELP_COLUMN);
    free(help);
    free(term);
    free(argument);
}

static void print_paragraphs(const char *text)
{
    while (text && *text) {
        int length = (int)strcspn(text, "\n");
        putchar('\n');
        text_print("%.*s", length, text);
        text += length + strspn(text + length, "\n");
    }
}

void help_print_command(const struct command *command)
{
    struct invocation unused;
    flag_list flags = flags_of(command, &unused);
    printf("Usage: mempool %s%s%s%s\n", command->name, flags.count ? " [FLAGS]" : "",
           command->operands ? " " : "", command->operands ? command->operands : "");
    print_paragraphs(command->description);
    if (command->takes & TAKES_TRACES)
        print_paragraphs(HELP_TRACES);

    puts("\nFlags:");
    FOR_EACH (listed, &flags)
        print_flag(listed);
    print_entry("-h, --help", "print this", FLAG_HELP_COLUMN);
    free(flags.items);
}
