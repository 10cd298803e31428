/* String helpers for traces: a growing buffer, and escaping of invalid UTF-8. No shared state. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Starts zeroed. The owner empties it by setting `size` to 0, and frees `data`. */
struct text_buffer {
    char *data;
    size_t size;
    size_t capacity;
    bool failed; /* the host ran out of memory, so something is missing; stays set */
};

/* Room for `bytes` more, at data + size; the caller then adds what it wrote to `size`. Or NULL. */
char *text_reserve(struct text_buffer *buffer, size_t bytes);
void text_append(struct text_buffer *buffer, const char *bytes, size_t count);

/* A valid UTF-8 copy of `bytes`, in which each stray byte is spelled \xNN. The caller frees it. */
char *text_from_bytes(const char *bytes);

/* The reverse, for opening a file that a trace names. The caller frees it. */
char *text_to_bytes(const char *text);

/* As text_from_bytes, but into `out`, cut at a whole character to fit. Returns the bytes that it
 * takes, with the terminator; a NULL `out` only measures. */
size_t text_copy(char *out, size_t out_size, const char *bytes);
