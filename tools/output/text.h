/* Prints text for a terminal. Names come from the traced program, so text is made safe first:
 * control characters and invalid bytes become '?'. Call from one thread at a time. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/units.h"

#define TEXT_COLUMNS 100

/* Call once, first: picks the character set. */
void text_start(void);

/* A safe copy, for the caller to free. */
char *text_safe(const char *text);

/* The columns that safe text takes. */
size_t text_width(const char *safe);

/* The length in bytes of the longest start of safe text that fits. */
size_t text_bytes_within(const char *safe, size_t columns);

/* The same up to the last space that fits. A longer word, such as a path, stays whole. */
size_t text_line_bytes(const char *safe, size_t columns);

/* A copy of safe text in at most `columns`, with "..." for what is cut. A source line keeps its
 * file and number. */
char *text_shorten(const char *safe, size_t columns);

/* Both: a safe copy in at most `columns`. */
char *text_fit(const char *text, size_t columns);

/* Prints a paragraph on stdout, made safe and wrapped at spaces, with a newline added. Spaces that
 * start `format` indent every line of it. */
__attribute__((format(printf, 1, 2))) void text_print(const char *format, ...);

/* Wraps safe text as if the cursor were at column `indent`, where the later lines start too. */
void text_print_hanging(const char *safe, size_t indent);

struct short_text format_count(uint64_t count);                  /* "12,345" */
struct short_text format_percent(uint64_t part, uint64_t whole); /* "12.3%", or "-" of nothing */
struct short_text format_size_change(int64_t bytes);             /* "+1.50 GiB", "-512 B", "0 B" */

/* For `"%s block%s", format_count(n).text, plural(n)`. */
static inline const char *plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}
