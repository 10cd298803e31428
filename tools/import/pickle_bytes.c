#include "tools/import/pickle_bytes.h"

void bytes_fail(struct pickle_bytes *bytes, const char *cause)
{
    unsigned long long at = bytes->read_bytes - bytes->size + bytes->at;
    if (!bytes->failed)
        read_failed(bytes->error, input_name(bytes->input), 0, "%s, at byte %llu", cause, at);
    bytes->failed = true;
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
