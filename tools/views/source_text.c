#include "tools/views/source_text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/macros.h"
#include "trace/text.h"

enum {
    MAX_FILE_BYTES = 16 * MIB,
    CLOCK_SLACK_S = 2, /* the two files may be on machines whose clocks differ */
};

/* A trace can name any file, and only source is to be shown. */
static bool is_source_name(const char *path)
{
    static const char *const endings[] = {".py", ".pyx", ".c",   ".cc",  ".cpp", ".cxx", ".cu",
                                          ".h",  ".hh",  ".hpp", ".cuh", ".f90", ".F90", ".rs"};
    const char *dot = strrchr(path, '.');
    for (size_t i = 0; dot && i < COUNT_OF(endings); i++)
        if (strcmp(dot, endings[i]) == 0)
            return true;
    return false;
}

static FILE *open_source(const struct line *line)
{
    if (!line->number || !is_source_name(line->path))
        return NULL;
    char *path = must(text_to_bytes(line->path));
    struct stat status;
    bool is_usable = stat(path, &status) == 0 && S_ISREG(status.st_mode) &&
                     status.st_size <= MAX_FILE_BYTES &&
                     status.st_mtime <= line->traced_unix_s + CLOCK_SLACK_S;
    FILE *file = is_usable ? fopen(path, "re") : NULL;
    free(path);
    return file;
}

char *line_source(const struct line *line)
{
    FILE *file = open_source(line);
    if (!file)
        return NULL;
    char *text = NULL, *result = NULL;
    size_t capacity = 0;
    uint32_t number = 0;
    while (number < line->number && getline(&text, &capacity, file) > 0)
        number++;
    if (number == line->number) {
        const char *start = text + strspn(text, " \t");
        size_t length = strcspn(start, "\r\n");
        result = length ? must(strndup(start, length)) : NULL;
    }
    free(text);
    fclose(file);
    return result;
}

void table_source(struct table *table, const struct line *line)
{
    char *source = line_source(line);
    if (source)
        table_quote(table, source);
    free(source);
}
