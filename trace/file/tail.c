/* The file is a header and two alternating text areas. New text goes to the area not in use, and
 * then one small, atomic write points the header at it. So a kill always leaves one whole text. */
#include "trace/file/tail.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/hash.h"
#include "trace/file/path.h"

struct header {
    uint64_t trace_bytes;
    uint64_t text_at, text_bytes;
    uint64_t hash; /* detects a machine's crash, or a write during the read */
};

enum { READ_TRIES = 3 };

bool tail_write(struct tail *tail, const struct trace_file *trace, uint64_t trace_bytes,
                const struct text_buffer *text)
{
    if (tail->text_bytes == 0 && !trace_file_open_sidecar(&tail->file, trace, SIDECAR_TAIL))
        return false;
    bool fits_before = tail->text_bytes == 0 || sizeof(struct header) + text->size <= tail->text_at;
    tail->text_at = fits_before ? sizeof(struct header) : tail->text_at + tail->text_bytes;
    tail->text_bytes = text->size;
    struct header header = {trace_bytes, tail->text_at, text->size,
                            hash_bytes(HASH_SEED, text->data, text->size)};
    if (!text->failed && trace_file_write(&tail->file, tail->text_at, text->data, text->size) &&
        trace_file_write(&tail->file, 0, &header, sizeof header))
        return true;
    tail_remove(tail);
    return false;
}

void tail_remove(struct tail *tail)
{
    if (tail->text_bytes == 0)
        return;
    tail->text_bytes = 0;
    trace_file_close(&tail->file);
    unlink(tail->file.path);
}

static bool read_text(int fd, uint64_t trace_bytes, struct text_buffer *text)
{
    struct header header;
    struct stat status;
    if (pread(fd, &header, sizeof header, 0) != sizeof header ||
        header.trace_bytes != trace_bytes || fstat(fd, &status) != 0 ||
        header.text_bytes > (uint64_t)status.st_size)
        return false;
    char *room = text_reserve(text, header.text_bytes);
    if (!room ||
        pread(fd, room, header.text_bytes, (off_t)header.text_at) != (ssize_t)header.text_bytes ||
        hash_bytes(HASH_SEED, room, header.text_bytes) != header.hash)
        return false;
    text->size = header.text_bytes;
    return true;
}

struct text_buffer tail_read(const char *trace_path, uint64_t trace_bytes)
{
    struct text_buffer text = {0};
    char path[PATH_MAX];
    int fd = path_of_sidecar(trace_path, SIDECAR_TAIL, path)
                 ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)
                 : -1;
    if (fd < 0)
        return text;
    for (int tries = 0; tries < READ_TRIES && !read_text(fd, trace_bytes, &text); tries++)
        continue;
    close(fd);
    return text;
}
