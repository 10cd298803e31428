/* libarchive detects the compression, and its raw format then yields the file's bytes. */
#include "trace/read/input.h"

#include <archive.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/units.h"
#include "trace/file/splice.h"
#include "trace/file/tail.h"

enum { BLOCK_BYTES = 64 * 1024 };

struct input {
    struct archive *archive;
    int fd;
    bool at_end;
    uint64_t read_bytes;
    char *plain_name; /* that its sidecars are named after: t.jsonl for t.jsonl.gz */
    struct splice_reader splice;
    struct text_buffer tail;
    size_t tail_read_bytes;
    const struct input *next_pinned;
    char name[];
};

static const struct input *pinned; /* never read, and open until exit */

bool read_failed(struct read_error *error, const char *name, uint64_t line, const char *format, ...)
{
    /* A path gets half of the room at most, so that the cause always shows. */
    int used = snprintf(error->text, sizeof error->text,
                        line ? "%.*s:%llu: " : "%.*s: ", (int)sizeof error->text / 2, name,
                        (unsigned long long)line);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->text + used, sizeof error->text - used, format, arguments);
    va_end(arguments);
    return false;
}

static bool archive_failed(const struct input *input, struct read_error *error)
{
    const char *cause = archive_error_string(input->archive);
    if (archive_filter_code(input->archive, 0) == ARCHIVE_FILTER_NONE)
        return read_failed(error, input->name, 0, "%s", strerror(archive_errno(input->archive)));
    return read_failed(error, input->name, 0, "the compressed data is cut short or damaged (%s)",
                       cause ? cause : "no detail");
}

static bool open_file(struct input *input, const char *path, struct read_error *error)
{
    struct stat status;
    input->fd = strcmp(path, "-") == 0 ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                                       : open(path, O_RDONLY | O_CLOEXEC);
    if (input->fd < 0 || fstat(input->fd, &status) != 0)
        return read_failed(error, input->name, 0, "%s", strerror(errno));
    if (S_ISDIR(status.st_mode))
        return read_failed(error, input->name, 0, "%s", strerror(EISDIR));
    splice_lock_trace(input->fd);
    return true;
}

static bool open_archive(struct input *input, struct read_error *error)
{
    struct archive *archive = input->archive = archive_read_new();
    if (!archive)
        return read_failed(error, input->name, 0, "%s", strerror(ENOMEM));
    archive_read_support_filter_gzip(archive);
    archive_read_support_filter_zstd(archive);
    archive_read_support_filter_xz(archive);
    archive_read_support_format_raw(archive);
    archive_read_support_format_empty(archive);

    struct archive_entry *entry;
    int status = archive_read_open_fd(archive, input->fd, BLOCK_BYTES);
    if (status == ARCHIVE_OK)
        status = archive_read_next_header(archive, &entry);
    input->at_end = status == ARCHIVE_EOF;
    return status >= ARCHIVE_OK || archive_failed(input, error);
}

static bool open_splice(struct input *input, struct read_error *error)
{
    const char *ending = strrchr(input->name, '.');
    bool compressed = archive_filter_code(input->archive, 0) != ARCHIVE_FILTER_NONE;
    input->plain_name =
        strndup(input->name, compressed && ending ? (size_t)(ending - input->name) : PATH_MAX);
    if (!input->plain_name)
        return read_failed(error, input->name, 0, "%s", strerror(ENOMEM));
    const struct input *same = pinned;
    while (same && strcmp(same->name, input->name) != 0)
        same = same->next_pinned;
    if (same)
        splice_open_same(&input->splice, &same->splice);
    else
        splice_open(&input->splice, input->plain_name);
    return true;
}

struct input *input_open(const char *path, struct read_error *error)
{
    const char *name = strcmp(path, "-") == 0 ? "standard input" : path;
    struct input *input = calloc(1, sizeof *input + strlen(name) + 1);
    if (!input) {
        read_failed(error, name, 0, "%s", strerror(ENOMEM));
        return NULL;
    }
    memcpy(input->name, name, strlen(name) + 1);
    if (open_file(input, path, error) && open_archive(input, error) && open_splice(input, error))
        return input;
    input_close(input);
    return NULL;
}

void input_pin(const char *path)
{
    struct read_error ignored; /* reading it reports the same */
    struct input *input = input_open(path, &ignored);
    if (input) {
        input->next_pinned = pinned;
        pinned = input;
    }
}

void input_close(struct input *input)
{
    if (!input)
        return;
    archive_read_free(input->archive);
    if (input->fd >= 0)
        close(input->fd);
    splice_close(&input->splice);
    free(input->plain_name);
    free(input->tail.data);
    free(input);
}

static ssize_t read_archive(void *context, void *bytes, size_t size)
{
    struct input *input = context;
    ssize_t count = archive_read_data(input->archive, bytes, size);
    input->read_bytes += count > 0 ? count : 0;
    return count;
}

static ssize_t read_tail(struct input *input, void *bytes, size_t size)
{
    size = min_u64(size, input->tail.size - input->tail_read_bytes);
    if (size > 0)
        memcpy(bytes, input->tail.data + input->tail_read_bytes, size);
    input->tail_read_bytes += size;
    return (ssize_t)size;
}

ssize_t input_read(struct input *input, void *bytes, size_t size, struct read_error *error)
{
    if (input->at_end)
        return read_tail(input, bytes, size);
    ssize_t count = splice_read(&input->splice, read_archive, input, bytes, size);
    if (count < 0) {
        archive_failed(input, error);
        return -1;
    }
    if (count > 0 || size == 0)
        return count;
    input->at_end = true;
    if (!input->splice.hides_tail)
        input->tail = tail_read(input->plain_name, input->read_bytes);
    return read_tail(input, bytes, size);
}

const char *input_name(const struct input *input)
{
    return input->name;
}

uint64_t input_position(const struct input *input)
{
    return archive_filter_bytes(input->archive, -1);
}
