#include "tools/output/text.h"

#include <ctype.h>
#include <inttypes.h>
#include <locale.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

#include "base/control_characters.h"
#include "base/units.h"
#include "tools/alloc.h"

#define ELLIPSIS "..."

struct character {
    size_t bytes, columns;
    bool is_safe;
};

void text_start(void)
{
    setlocale(LC_CTYPE, "C.UTF-8"); /* traces are UTF-8, whatever the user's locale is */
}

static struct character first_character(const char *text)
{
    if (*text >= ' ' && *text <= '~')
        return (struct character){1, 1, true};
    wchar_t wide;
    size_t bytes = mbrtowc(&wide, text, strnlen(text, MB_CUR_MAX), &(mbstate_t){0});
    if (bytes == 0 || bytes > MB_CUR_MAX)
        return (struct character){.bytes = 1, .columns = 1};
    int columns = control_character_bytes(text) ? -1 : wcwidth(wide);
    return (struct character){bytes, columns < 0 ? 1 : (size_t)columns, columns >= 0};
}

char *text_safe(const char *text)
{
    char *safe = must_calloc(strlen(text) + 1, 1);
    for (char *end = safe; *text;) {
        struct character next = first_character(text);
        end = next.is_safe ? mempcpy(end, text, next.bytes) : stpcpy(end, "?");
        text += next.bytes;
    }
    return safe;
}

size_t text_width(const char *safe)
{
    size_t columns = 0;
    while (*safe) {
        struct character next = first_character(safe);
        columns += next.columns;
        safe += next.bytes;
    }
    return columns;
}

size_t text_bytes_within(const char *safe, size_t columns)
{
    size_t bytes = 0;
    while (safe[bytes]) {
        struct character next = first_character(safe + bytes);
        if (next.columns > columns)
            break;
        columns -= next.columns;
        bytes += next.bytes;
    }
    return bytes;
}

/* Keeps `head` columns of the start if it must cut, and fills the rest from the end. */
static char *cut_out(const char *safe, size_t columns, size_t head)
{
    size_t width = text_width(safe), kept = minus_or_zero(columns, strlen(ELLIPSIS));
    if (width <= columns)
        return must_strdup(safe);
    if (columns < strlen(ELLIPSIS))
        return must_strdup("");
    head = min_u64(head, kept);
    const char *tail = safe + text_bytes_within(safe, width - (kept - head));
    if (text_width(tail) > kept - head) /* the cut fell inside a wide character */
        tail += first_character(tail).bytes;
    return must_format("%.*s" ELLIPSIS "%s", (int)text_bytes_within(safe, head), safe, tail);
}

/* Shortens "folder/file:line in function": the folders are cut first, then the function. */
static char *shorten_line(const char *safe, const char *function, size_t columns)
{
    char *place = must_format("%.*s", (int)(function - safe), safe);
    const char *slash = strrchr(place, '/');
    size_t least = slash ? strlen(ELLIPSIS) + text_width(slash) : text_width(place);
    size_t room = min_u64(columns, max_u64(least, minus_or_zero(columns, text_width(function))));
    char *start = cut_out(place, room, 0);
    char *end = cut_out(function, columns - text_width(start), columns);
    char *shortened = must_format("%s%s", start, end);
    free(end);
    free(start);
    free(place);
    return shortened;
}

char *text_shorten(const char *safe, size_t columns)
{
    const char *function = strstr(safe, " in ");
    return function ? shorten_line(safe, function, columns) : cut_out(safe, columns, columns / 3);
}

char *text_fit(const char *text, size_t columns)
{
    char *safe = text_safe(text);
    char *shortened = text_shorten(safe, columns);
    free(safe);
    return shortened;
}

size_t text_line_bytes(const char *safe, size_t columns)
{
    size_t bytes = text_bytes_within(safe, columns);
    if (!safe[bytes])
        return bytes;
    const char *space = memrchr(safe, ' ', bytes + 1);
    if (space && space > safe && isdigit((unsigned char)space[-1]) && starts_with_unit(space + 1))
        space = memrchr(safe, ' ', space - safe) ?: space;
    return space ? (size_t)(space - safe) : strcspn(safe, " ");
}

void text_print_hanging(const char *safe, size_t indent)
{
    for (;;) {
        size_t bytes = text_line_bytes(safe, minus_or_zero(TEXT_COLUMNS, indent));
        printf("%.*s\n", (int)bytes, safe);
        safe += bytes + strspn(safe + bytes, " ");
        if (!*safe)
            return;
        printf("%*s", (int)indent, "");
    }
}

void text_print(const char *format, ...)
{
    size_t indent = strspn(format, " ");
    va_list arguments;
    va_start(arguments, format);
    char *text = must_vformat(format, arguments);
    va_end(arguments);

    char *safe = text_safe(text);
    printf("%*s", (int)indent, "");
    text_print_hanging(safe + indent, indent);
    free(safe);
    free(text);
}

struct short_text format_count(uint64_t count)
{
    struct short_text digits, out = {""};
    int length = snprintf(digits.text, sizeof digits.text, "%" PRIu64, count);
    if (length + (length - 1) / 3 >= (int)sizeof out.text)
        return digits;
    char *end = out.text;
    for (int i = 0; i < length; i++) {
        if (i > 0 && (length - i) % 3 == 0)
            *end++ = ',';
        *end++ = digits.text[i];
    }
    return out;
}

struct short_text format_percent(uint64_t part, uint64_t whole)
{
    struct short_text out = {"-"};
    if (whole)
        snprintf(out.text, sizeof out.text, "%.1f%%", 100.0 * (double)part / (double)whole);
    return out;
}

struct short_text format_size_change(int64_t bytes)
{
    struct short_text out;
    const char *sign = bytes < 0 ? "-" : "+";
    uint64_t size = bytes < 0 ? -(uint64_t)bytes : (uint64_t)bytes;
    snprintf(out.text, sizeof out.text, "%s%.22s", bytes ? sign : "", format_size(size).text);
    return out;
}
