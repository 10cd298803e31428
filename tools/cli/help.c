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
    char *term = flag_term(listed), *help = flag_help(listed);
    print_entry(term, help, FLAG_HELP_COLUMN);
    free(help);
    free(term);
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

char *help_usage(const struct command *command)
{
    return must_format("mempool %s [FLAGS]%s%s", command->name, command->operands ? " " : "",
                       command->operands ? command->operands : "");
}

void help_print_command(const struct command *command)
{
    char *usage = help_usage(command);
    printf("Usage: %s\n", usage);
    free(usage);
    print_paragraphs(command->description);
    if (command->takes & TAKES_TRACES)
        print_paragraphs(HELP_TRACES);

    puts("\nFlags:");
    struct invocation unused;
    flag_list flags = flags_of(command, &unused);
    FOR_EACH (listed, &flags)
        print_flag(listed);
    print_entry("-h, --help", "print this", FLAG_HELP_COLUMN);
    free(flags.items);
}
