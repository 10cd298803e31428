#include "tools/replay/source.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "tools/import/formats.h"
#include "tools/runs/files.h"

static ssize_t read_input(void *input, char *bytes, size_t size)
{
    struct read_error error;
    ssize_t count = input_read(input, bytes, size, &error);
    if (count < 0)
        errno = EBADMSG;
    return count;
}

static int close_input(void *input)
{
    input_close(input);
    return 0;
}

static FILE *open_decompressed(const char *path, const char *name)
{
    struct read_error error;
    struct input *input = input_open(path, &error);
    if (!input) {
        log_read_error(&(struct process){.path = (char *)path, .name = (char *)name}, &error);
        return NULL;
    }
    return must(
        fopencookie(input, "r", (cookie_io_functions_t){.read = read_input, .close = close_input}));
}

/* Looks past blanks and a byte-order mark. */
static bool starts_like_json(FILE *file)
{
    int c;
    while ((c = getc(file)) > 0 && strchr(" \t\r\n\xef\xbb\xbf", c))
        continue;
    return c == '{';
}

/* A pipe has been used up by now, so its copy stands in for it. */
static bool open_traces(struct replay_source *source, const struct invocation *invocation,
                        const char *path)
{
    if (strcmp(invocation->operands[0], "-") != 0)
        return run_choose_from(&source->run, path, invocation);
    must(freopen(path, "r", stdin));
    return run_choose(&source->run, invocation);
}

static bool open_file(struct replay_source *source, const struct invocation *invocation,
                      const char *path)
{
    FILE *file = open_decompressed(path, source->name);
    if (!file)
        return false;
    bool is_trace = starts_like_json(file) || is_pickle(path) || other_format_of(path);
    fclose(file);
    if (is_trace)
        return open_traces(source, invocation, path);
    source->csv = open_decompressed(path, source->name);
    return source->csv;
}

bool source_open(struct replay_source *source, const struct invocation *invocation)
{
    *source = (struct replay_source){0};
    if (invocation->operand_count != 1 || is_folder(invocation->operands[0]))
        return run_choose(&source->run, invocation);

    const char *operand = invocation->operands[0];
    source->name = strcmp(operand, "-") == 0 ? "standard input" : operand;
    char *path = files_rereadable_path(operand, source->name);
    bool opened = path && open_file(source, invocation, path);
    free(path);
    return opened;
}

void source_close(struct replay_source *source)
{
    if (source->csv)
        fclose(source->csv);
    run_clear(&source->run);
}
