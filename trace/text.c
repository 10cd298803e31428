#include "trace/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FIRST_CAPACITY = 4096, ESCAPE_BYTES = 4 /* \xNN */ };

char *text_reserve(struct text_buffer *buffer, size_t bytes)
{
    if (buffer->data && buffer->capacity - buffer->size >= bytes)
        return buffer->data + buffer->size;
    size_t capacity = buffer->capacity ? buffer->capacity : FIRST_CAPACITY;
    while (capacity - buffer->size < bytes)
        capacity *= 2;
    char *data = realloc(buffer->data, capacity);
    if (!data) {
        buffer->failed = true;
        return NULL;
    }
    buffer->data = data;
    buffer->capacity = capacity;
    return data + buffer->size;
}

void text_append(struct text_buffer *buffer, const char *bytes, size_t count)
{
    char *room = count ? text_reserve(buffer, count) : NULL;
    if (!room)
        return;
    memcpy(room, bytes, count);
    buffer->size += count;
}

/* The length of the well-formed character at `at` (RFC 3629, section 4), or 0. libc's converters
 * follow the program's locale or load modules, and the shim may do neither. */
static size_t character_bytes(const unsigned char *at)
{
    if (at[0] < 0x80)
        return 1;
    if (at[0] < 0xc2 || at[0] > 0xf4)
        return 0;
    unsigned char low = at[0] == 0xe0 ? 0xa0 : at[0] == 0xf0 ? 0x90 : 0x80;
    unsigned char high = at[0] == 0xed ? 0x9f : at[0] == 0xf4 ? 0x8f : 0xbf;
    if (at[1] < low || at[1] > high)
        return 0;
    size_t length = at[0] < 0xe0 ? 2 : at[0] < 0xf0 ? 3 : 4;
    for (size_t i = 2; i < length; i++)
        if ((at[i] & 0xc0) != 0x80)
            return 0;
    return length;
}

size_t text_copy(char *out, size_t out_size, const char *bytes)
{
    size_t used = 0;
    for (const unsigned char *at = (const unsigned char *)bytes; *at;) {
        size_t length = character_bytes(at);
        size_t spelled = length ? length : ESCAPE_BYTES;
        if (used + spelled >= out_size)
            break;
        if (out && length)
            memcpy(out + used, at, length);
        else if (out)
            snprintf(out + used, ESCAPE_BYTES + 1, "\\x%02x", *at);
        used += spelled;
        at += length ? length : 1;
    }
    if (out)
        out[used] = '\0';
    return used + 1;
}

char *text_from_bytes(const char *bytes)
{
    size_t size = text_copy(NULL, (size_t)-1, bytes);
    char *text = malloc(size);
    if (text)
        text_copy(text, size, bytes);
    return text;
}

static bool is_escape(const char *at)
{
    return at[0] == '\\' && at[1] == 'x' && strspn(at + 2, "89abcdef") >= 1 &&
           strspn(at + 3, "0123456789abcdef") >= 1;
}

char *text_to_bytes(const char *text)
{
    char *bytes = malloc(strlen(text) + 1);
    if (!bytes)
        return NULL;
    char *out = bytes;
    while (*text) {
        if (is_escape(text)) {
            *out++ = (char)strtoul((char[]){text[2], text[3], '\0'}, NULL, 16);
            text += ESCAPE_BYTES;
        } else {
            *out++ = *text++;
        }
    }
    *out = '\0';
    return bytes;
}
