/* The bytes of a pickle, buffered. The first failure sets the error, and reads then give zeros, so
 * the caller checks only between opcodes. The input is the caller's. One thread at a time. */
#pragma once

#include <string.h>

#include "base/macros.h"
#include "base/units.h"
#include "trace/read/input.h"

#define MAX_PICKLE_BYTES (8 * GIB) /* after decompression */
#define PICKLE_TOO_LARGE "the pickle is over the limit of 8 GiB or 536,870,911 objects"

enum { PICKLE_BUFFER_BYTES = 256 * KIB };

/* Starts zeroed, apart from the first two. */
struct pickle_bytes {
    struct input *input;
    struct read_error *error;
    bool failed;
    uint64_t read_bytes;
    size_t at, size; /* in the buffer */
    unsigned char buffer[PICKLE_BUFFER_BYTES];
};

void bytes_fail(struct pickle_bytes *bytes, const char *cause);

/* Fails if `size`, of the pickle or its objects, is out of proportion to the file read so far. */
void bytes_limit_expansion(struct pickle_bytes *bytes, uint64_t size);

void bytes_refill(struct pickle_bytes *bytes, size_t wanted);
void bytes_skip(struct pickle_bytes *bytes, uint64_t size);

/* At most PICKLE_BUFFER_BYTES. They are good until the next call. */
static inline const unsigned char *bytes_take(struct pickle_bytes *bytes, size_t size)
{
    if (UNLIKELY(bytes->size - bytes->at < size))
        bytes_refill(bytes, size);
    bytes->at += size;
    return bytes->buffer + bytes->at - size;
}

static inline uint64_t bytes_take_number(struct pickle_bytes *bytes, size_t size)
{
    uint64_t number = 0;
    memcpy(&number, bytes_take(bytes, size), size); /* little-endian, as our processors are */
    return number;
}
