#include "tools/runs/overwrite.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "base/units.h"
#include "tools/import/formats.h"
#include "tools/runs/files.h"
#include "trace/read/reader.h"

#define LINE_START "{\"ev\":"
#define START_LINE LINE_START "\"start\",\"format\":"
enum {
    FIRST_LINE_BYTES = 48, /* a tail file's header, and the start of its first line */
    HEAD_BYTES = 64 * KIB,
};

static bool is_same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

static bool is_operand(const struct stat *output, const struct invocation *invocation)
{
    for (char **operand = invocation->operands; *operand; operand++) {
        struct stat input;
        if ((strcmp(*operand, "-") == 0 ? fstat(STDIN_FILENO, &input) : stat(*operand, &input)) ==
                0 &&
            is_same_file(&input, output))
            return true;
    }
    return false;
}

/* An input may also have been found in a folder. */
static bool is_in_run(const struct stat *output, const struct run *run)
{
    struct stat input;
    FOR_EACH (process, &run->processes)
        if (process->is_snapshot && stat(process->name, &input) == 0 &&
            is_same_file(&input, output))
            return true;
    return false;
}

/* The shim locks its trace from the start, while the file is still empty. */
static bool is_being_recorded(const char *path)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    bool locked = fd >= 0 && flock(fd, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    if (fd >= 0)
        close(fd);
    return locked;
}

static bool is_binary(const char *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        if ((unsigned char)bytes[i] < '\t')
            return true;
    return false;
}

/* Also true of what can't be read as a trace: a tail file, a newer format, a piece of a trace, one
 * after a program's output or in an archive. If the file can't be opened or decoded, its name
 * decides. */
static bool starts_like_a_trace(const char *path)
{
    struct read_error ignored;
    char head[HEAD_BYTES];
    struct input *input = input_open(path, &ignored);
    ssize_t first = input ? input_read(input, head, FIRST_LINE_BYTES, &ignored) : -1;
    ssize_t more = first > 0 ? input_read(input, head + first, sizeof head - first, &ignored) : 0;
    input_close(input);
    if (first < 0)
        return is_named_like_a_trace(path);
    size_t size = first + (more > 0 ? more : 0);
    return memmem(head, first, LINE_START, strlen(LINE_START)) ||
           memmem(head, size, START_LINE, strlen(START_LINE)) ||
           (is_named_like_a_trace(path) && is_binary(head, size));
}

/* Another tool may have rewritten it with its keys in another order. */
static bool reads_as_a_trace(const char *path)
{
    struct read_error ignored;
    struct catalog catalog = {0};
    bool readable = read_start_line(path, &catalog, &ignored);
    catalog_clear(&catalog);
    return readable;
}

bool output_is_safe_to_write(const char *path, const struct invocation *invocation,
                             const struct run *run)
{
    struct stat output;
    if (strcmp(path, "-") == 0 || stat(path, &output) != 0 || !S_ISREG(output.st_mode))
        return true;
    if (is_operand(&output, invocation) || (run && is_in_run(&output, run)))
        log_error("%s is the input; give -o another name", path);
    else if (output.st_size ? starts_like_a_trace(path) || reads_as_a_trace(path)
                            : is_being_recorded(path))
        log_error("%s is a trace, which no command replaces; give -o another name", path);
    else if (is_pickle(path) && !is_exported_pickle(path))
        log_error("%s is a snapshot or other pickle, which no command replaces; give -o another "
                  "name",
                  path);
    else
        return true;
    return false;
}
