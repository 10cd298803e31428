/* Prints the man page and other documentation on stdout, from the command and option tables. */
#pragma once

void manual_print_man_page(void);
void manual_print_options_table(void); /* Markdown, for docs/options.md */
void manual_print_bash_completion(void);
