#include "trace/file/splice.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/hash.h"
#include "trace/file/path.h"

#define COPY_BYTES (128 * KIB)

bool splice_begin(struct splice_writer *splice, const struct trace_file *trace, uint64_t from)
{
    char context[SPLICE_CONTEXT_BYTES];
    *splice = (struct splice_writer){.progress_ns = splice->progress_ns,
                                     .trace.fd = -1,
                                     .file.fd = -1,
                                     .file_bytes = sizeof splice->header};
    if (!trace_file_open_again(&splice->trace, trace) ||
        !trace_file_read(&splice->trace, from - sizeof context, context, sizeof context))
        return false;
    splice->header.from = from;
    splice->header.hash = hash_bytes(HASH_SEED, context, sizeof context);
    return trace_file_open_sidecar(&splice->file, trace, SIDECAR_NEW_SPLICE);
}

static bool write_text(struct splice_writer *splice, size_t size)
{
    struct text_buffer *text = &splice->text;
    if (text->failed || !trace_file_write(&splice->file, splice->file_bytes, text->data, size))
        return false;
    splice->header.hash = hash_bytes(splice->header.hash, text->data, size);
    splice->file_bytes += size;
    text->size -= size;
    if (text->size)
        memmove(text->data, text->data + size, text->size);
    *splice->progress_ns = clock_now_ns();
    return true;
}

/* Whole words only, so that the hash doesn't depend on where the writes end. */
bool splice_flush(struct splice_writer *splice)
{
    return write_text(splice, splice->text.size / sizeof(uint64_t) * sizeof(uint64_t));
}

bool splice_copy(struct splice_writer *splice, uint64_t from, uint64_t to)
{
    for (size_t size; (size = min_u64(to - from, COPY_BYTES)); from += size) {
        char *room = text_reserve(&splice->text, size);
        if (!room || !trace_file_read(&splice->trace, from, room, size))
            return false;
        splice->text.size += size;
        if (!splice_flush(splice))
            return false;
    }
    return true;
}

bool splice_publish(struct splice_writer *splice, uint64_t to)
{
    char path[PATH_MAX];
    splice->header.to = to;
    return write_text(splice, splice->text.size) &&
           trace_file_write(&splice->file, 0, &splice->header, sizeof splice->header) &&
           path_of_sidecar(splice->trace.path, SIDECAR_SPLICE, path) &&
           rename(splice->file.path, path) == 0;
}

/* A reader locks the trace and then opens the splice, so one that comes after this test has the
 * splice, and stops short of what is rewritten. On NFS the shim's own flock is a write lock, which
 * keeps readers from taking theirs, so there it never knows. */
static bool may_be_read(const struct trace_file *trace)
{
    struct flock lock = {.l_type = F_WRLCK};
    return fcntl(trace->fd, F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
}

/* EINVAL is from a file system that has no way to sync. */
static bool sync_to_storage(struct splice_writer *splice, int fd)
{
    *splice->progress_ns = SPLICE_IS_SYNCING;
    bool synced = fsync(fd) == 0 || errno == EINVAL;
    *splice->progress_ns = clock_now_ns();
    return synced;
}

/* The folder's entry too, since the splice got its name by a rename. */
bool splice_prepare_to_apply(struct splice_writer *splice)
{
    if (may_be_read(&splice->trace) || !sync_to_storage(splice, splice->file.fd))
        return false;
    char path[PATH_MAX];
    memcpy(path, splice->trace.path, sizeof path);
    int folder = open(dirname(path), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return false;
    bool synced = sync_to_storage(splice, folder);
    close(folder);
    return synced;
}

bool splice_apply(struct splice_writer *splice)
{
    char path[PATH_MAX], *room = text_reserve(&splice->text, COPY_BYTES);
    if (!room || may_be_read(&splice->trace) ||
        !trace_file_has_room(&splice->trace, splice->file_bytes) ||
        ftruncate(splice->trace.fd, (off_t)splice->header.from) != 0)
        return false;
    for (uint64_t at = sizeof splice->header; at < splice->file_bytes; at += COPY_BYTES) {
        size_t size = min_u64(splice->file_bytes - at, COPY_BYTES);
        if (!trace_file_read(&splice->file, at, room, size) ||
            !trace_file_write(&splice->trace, FILE_END, room, size))
            return false;
        *splice->progress_ns = clock_now_ns();
    }
    return sync_to_storage(splice, splice->trace.fd) &&
           path_of_sidecar(splice->trace.path, SIDECAR_SPLICE, path) && unlink(path) == 0;
}

void splice_end(struct splice_writer *splice)
{
    if (splice->file.fd >= 0)
        unlink(splice->file.path); /* already gone if it was published */
    trace_file_close(&splice->file);
    trace_file_close(&splice->trace);
    free(splice->text.data);
}

void splice_lock_trace(int trace_fd)
{
    fcntl(trace_fd, F_OFD_SETLK, &(struct flock){.l_type = F_RDLCK});
}

void splice_open_same(struct splice_reader *splice, const struct splice_reader *unread)
{
    splice->header = unread->header;
    splice->is_open = unread->is_open && (splice->fd = fcntl(unread->fd, F_DUPFD_CLOEXEC, 0)) >= 0;
}

void splice_open(struct splice_reader *splice, const char *path)
{
    char name[PATH_MAX];
    struct splice_header *header = &splice->header;
    splice->is_open = path_of_sidecar(path, SIDECAR_SPLICE, name) &&
                      (splice->fd = open(name, O_RDONLY | O_CLOEXEC | O_NONBLOCK)) >= 0;
    if (splice->is_open && (pread(splice->fd, header, sizeof *header, 0) != sizeof *header ||
                            header->from < SPLICE_CONTEXT_BYTES || header->to < header->from))
        splice_close(splice);
}

void splice_close(struct splice_reader *splice)
{
    if (splice->is_open)
        close(splice->fd);
    splice->is_open = false;
}

static bool fits_the_trace(const struct splice_reader *splice)
{
    char bytes[COPY_BYTES / 2];
    uint64_t hash = hash_bytes(HASH_SEED, splice->context, sizeof splice->context);
    off_t at = sizeof splice->header;
    for (ssize_t size; (size = pread(splice->fd, bytes, sizeof bytes, at)) > 0; at += size)
        hash = hash_bytes(hash, bytes, size);
    return hash == splice->header.hash;
}

static ssize_t read_before(struct splice_reader *splice, trace_read_fn *read_trace, void *trace,
                           void *bytes, size_t size)
{
    uint64_t from = splice->header.from, context_at = from - SPLICE_CONTEXT_BYTES;
    uint64_t at = splice->trace_at, stop = at < context_at ? context_at : from;
    ssize_t count = read_trace(trace, bytes, min_u64(size, stop - at));
    if (count <= 0)
        return count;
    if (at >= context_at)
        memcpy(splice->context + (at - context_at), bytes, count);
    splice->trace_at += count;
    splice->file_at = sizeof splice->header;
    if (splice->trace_at == from && !fits_the_trace(splice))
        splice_close(splice);
    return count;
}

ssize_t splice_read(struct splice_reader *splice, trace_read_fn *read_trace, void *trace,
                    void *bytes, size_t size)
{
    if (!splice->is_open || size == 0)
        return read_trace(trace, bytes, size);
    if (splice->trace_at < splice->header.from)
        return read_before(splice, read_trace, trace, bytes, size);
    ssize_t count = pread(splice->fd, bytes, size, (off_t)splice->file_at);
    if (count != 0) {
        splice->file_at += count;
        return count;
    }
    splice->hides_tail = true; /* a copy of the trace may end within the range */
    if (splice->header.to == SPLICE_TO_THE_END)
        return 0;
    for (; splice->trace_at < splice->header.to; splice->trace_at += count) {
        count = read_trace(trace, bytes, min_u64(size, splice->header.to - splice->trace_at));
        if (count <= 0)
            return count;
    }
    splice->hides_tail = false;
    splice_close(splice);
    return read_trace(trace, bytes, size);
}
