#include "tools/import/pickle_bytes.h"

/* A snapshot under xz takes some 70 times its size, and no uncompressed file over 40 times. */
#define MAX_EXPANSION 300
#define EXPANSION_ALLOWANCE_BYTES (32 * MIB)

void bytes_fail(struct pickle_bytes *bytes, const char *cause)
{
    unsigned long long at = bytes->read_bytes - bytes->size + bytes->at;
    if (!bytes->failed)
        read_failed(bytes->error, input_name(bytes->input), 0, "%s, at byte %llu", cause, at);
    bytes->failed = true;
}

void bytes_limit_expansion(struct pickle_bytes *bytes, uint64_t size)
{
    if (size > EXPANSION_ALLOWANCE_BYTES + MAX_EXPANSION * input_position(bytes->input))
        bytes_fail(bytes, "if you trust the pickle, decompress it first: it expands past the limit "
                          "of 32 MiB and 300 times its compressed size");
}

void bytes_refill(struct pickle_bytes *bytes, size_t wanted)
{
    bytes->size -= bytes->at;
    memmove(bytes->buffer, bytes->buffer + bytes->at, bytes->size);
    bytes->at = 0;
    while (bytes->size < wanted && !bytes->failed) {
        ssize_t count = input_read(bytes->input, bytes->buffer + bytes->size,
                                   PICKLE_BUFFER_BYTES - bytes->size, bytes->error);
        bytes->failed = count < 0;
        if (count <= 0 || bytes->read_bytes + count > MAX_PICKLE_BYTES) {
            bytes_fail(bytes, count ? PICKLE_TOO_LARGE : "the pickle is cut short");
        } else {
            bytes->size += count;
            bytes->read_bytes += count;
            bytes_limit_expansion(bytes, bytes->read_bytes);
        }
    }
    if (bytes->failed)
        memset(bytes->buffer, 0, bytes->size = wanted);
}

void bytes_skip(struct pickle_bytes *bytes, uint64_t size)
{
    for (; size && !bytes->failed; size -= min_u64(size, PICKLE_BUFFER_BYTES))
        bytes_take(bytes, min_u64(size, PICKLE_BUFFER_BYTES));
}
