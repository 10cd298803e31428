#include "interpose/stacks/maps.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "trace/text.h"

/* False for memory that is not a file's. The path points into `line`. */
static bool parse_line(char *line, struct mapping *mapping)
{
    char access[5];
    int path_at = 0;
    line[strcspn(line, "\n")] = '\0';
    int fields =
        sscanf(line, "%" SCNxPTR "-%" SCNxPTR " %4s %" SCNx64 " %*s %" SCNu64 " %n",
               &mapping->start, &mapping->end, access, &mapping->offset, &mapping->inode, &path_at);
    if (fields != 5 || line[path_at] != '/')
        return false;
    mapping->readable = access[0] == 'r';
    mapping->path = line + path_at;
    return true;
}

bool maps_read(struct maps *maps)
{
    *maps = (struct maps){0};
    FILE *file = fopen("/proc/self/maps", "re");
    if (!file)
        return false;

    struct text_buffer items = {0};
    char *line = NULL;
    size_t capacity = 0;
    while (!items.failed && getline(&line, &capacity, file) > 0) {
        struct mapping mapping;
        if (!parse_line(line, &mapping) || !text_reserve(&items, sizeof mapping))
            continue;
        mapping.path = strdup(mapping.path);
        if (!mapping.path)
            break;
        text_append(&items, (const char *)&mapping, sizeof mapping);
    }
    bool complete = feof(file);
    free(line);
    fclose(file);
    *maps = (struct maps){(struct mapping *)items.data, items.size / sizeof(struct mapping)};
    return complete;
}

void maps_free(struct maps *maps)
{
    for (size_t i = 0; i < maps->count; i++)
        free(maps->items[i].path);
    free(maps->items);
}

const struct mapping *maps_at(const struct maps *maps, uintptr_t address)
{
    for (size_t i = 0; i < maps->count; i++)
        if (maps->items[i].start <= address && address < maps->items[i].end)
            return &maps->items[i];
    return NULL;
}

static const void *bytes_in(const struct mapping *mapping, uint64_t offset, size_t size)
{
    bool inside = offset >= mapping->offset &&
                  offset - mapping->offset + size <= mapping->end - mapping->start;
    if (!inside || !mapping->readable)
        return NULL;
    return (const void *)(mapping->start + offset - mapping->offset);
}

/* Takes the nearest copy: a farther one may be the program's own mmap of the file, which it can
 * undo at any time. */
const void *maps_file_bytes(const struct maps *maps, const struct mapping *mapping, uint64_t offset,
                            size_t size)
{
    ptrdiff_t step = offset < mapping->offset ? -1 : 1;
    for (ptrdiff_t i = mapping - maps->items; i >= 0 && i < (ptrdiff_t)maps->count; i += step) {
        if (maps->items[i].inode != mapping->inode)
            break;
        const void *bytes = bytes_in(&maps->items[i], offset, size);
        if (bytes)
            return bytes;
    }
    return NULL;
}
