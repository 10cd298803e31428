#include "tools/cell_number.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define EXACT_DOUBLES 0x1p53 /* below this, a double holds every whole number */

/* The length of the thousands separator at `text`, if three digits and no more follow it. */
static size_t separator_length(const char *text, char decimal_mark)
{
    static const char *const separators[] = {",", ".", " ", "'", "\u00a0", "\u202f", NULL};
    for (const char *const *separator = separators; *separator; separator++) {
        size_t length = strlen(*separator);
        if (*text != decimal_mark && strncmp(text, *separator, length) == 0 &&
            strspn(text + length, "0123456789") == 3)
            return length;
    }
    return 0;
}

static bool parse_whole(const char *text, char decimal_mark, uint64_t *out)
{
    text += strspn(text, " ");
    text += *text == '+';
    size_t leading = strspn(text, "0123456789");
    bool may_group = leading <= 3 && *text != '0';
    *out = 0;
    while (isdigit((unsigned char)*text)) {
        if (__builtin_mul_overflow(*out, 10, out) || __builtin_add_overflow(*out, *text - '0', out))
            return false;
        text++;
        text += may_group ? separator_length(text, decimal_mark) : 0;
    }
    /* "1.000" is one to some and a thousand to others, so three zeros are refused. */
    size_t zeros = *text == '.' || *text == ',' ? strspn(text + 1, "0") : 0;
    text += zeros && zeros != 3 ? zeros + 1 : 0;
    return leading > 0 && !text[strspn(text, " ")];
}

/* NumPy writes 6.400000000000000000e+05. A spreadsheet's 1.2E+11 has lost digits: refuse it. */
static bool parse_scientific(const char *text, uint64_t *out)
{
    char *end;
    double value = strtod(text, &end);
    if (!isdigit((unsigned char)text[0]) || text[1] != '.' || *end || !(value < EXACT_DOUBLES))
        return false;
    size_t decimals = strspn(text + 2, "0123456789");
    const char *exponent = text + 2 + decimals;
    *out = (uint64_t)value;
    return tolower((unsigned char)*exponent) == 'e' &&
           strtol(exponent + 1, NULL, 10) <= (long)decimals && (double)*out == value;
}

bool parse_cell_number(const char *text, char decimal_mark, uint64_t *out)
{
    return parse_whole(text, decimal_mark, out) || parse_scientific(text, out);
}
