/* Reads a file or standard input as a byte stream: decompressed if it is gzip, zstd or xz, with
 * its splice and its tail if it has them (trace/file/splice.h and tail.h). One thread at a time for
 * each. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

struct read_error {
    char text[1024]; /* one line, "FILE: cause" or "FILE:LINE: cause", without the "mempool: " */
};

/* Formats the error, with no line number if `line` is 0. Returns false, for the caller to
 * return. */
__attribute__((format(printf, 4, 5))) bool read_failed(struct read_error *error, const char *name,
                                                       uint64_t line, const char *format, ...);

struct input;

/* "-" is standard input. NULL on error. An empty file opens, and reads as empty. */
struct input *input_open(const char *path, struct read_error *error);
void input_close(struct input *input);

/* For a running process's trace: from now on `path` opens with the splice that it has now, and the
 * process's exit doesn't rewrite it. So a later pass has all the events of an earlier one. Call
 * while no other thread opens an input. */
void input_pin(const char *path);

/* Up to `size` bytes; 0 at the end; -1 on error, as when compressed data is cut short. */
ssize_t input_read(struct input *input, void *bytes, size_t size, struct read_error *error);

/* The path, or "standard input". */
const char *input_name(const struct input *input);

/* How much of the file itself has been read. */
uint64_t input_position(const struct input *input);
