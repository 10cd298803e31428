/* Finds the characters that a terminal acts on instead of showing them. Independent of the locale,
 * so the shim can use it too. */
#pragma once

#include <stdbool.h>
#include <string.h>

/* The bytes of the one that UTF-8 `text` starts with, or 0: a C0 or C1 control, DEL, or an override
 * of the text's direction (U+202A to U+202E, U+2066 to U+2069). */
static inline size_t control_character_bytes(const char *text)
{
    const unsigned char *at = (const unsigned char *)text;
    if (at[0] < ' ' || at[0] == 0x7f)
        return at[0] != '\0';
    if (at[0] == 0xc2 && at[1] >= 0x80 && at[1] <= 0x9f)
        return 2;
    bool overrides = at[0] == 0xe2 && ((at[1] == 0x80 && at[2] >= 0xaa && at[2] <= 0xae) ||
                                       (at[1] == 0x81 && at[2] >= 0xa6 && at[2] <= 0xa9));
    return overrides ? 3 : 0;
}

/* Replaces each by one '?', in place, except for those in `allowed`. */
static inline void control_characters_replace(char *text, const char *allowed)
{
    char *end = text;
    while (*text) {
        size_t bytes = strchr(allowed, *text) ? 0 : control_character_bytes(text);
        *end++ = (char)(bytes ? '?' : *text);
        text += bytes ? bytes : 1;
    }
    *end = '\0';
}
