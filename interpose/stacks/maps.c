#include "interpose/stacks/maps.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "trace/text.h"

/* False for memory that is not a file's. The path points into `line`. */
static bool parse_line(const char *line, struct mapping *mapping)
{
    char access[5];
    int path_at = 0;
    int fields =
        sscanf(line, "%" SCNxPTR "-%" SCNxPTR " %4s %" SCNx64 " %*s %" SCNu64 " %n",
               &mapping->start, &mapping->end, access, &mapping->offset, &mapping->inode, &path_at);
    if (fields != 5 || line[path_at] != '/')
        return false;
    mapping->readable = access[0] == 'r';
    mapping->path = line + path_at;
    return true;
}

/* Not with stdio: fopen waits for a lock that a thread blocked in fflush(NULL) holds.
 * /proc/self/maps is empty once the main thread has ended, and some sandboxes lack
 * /proc/thread-self. */
static bool read_list(struct text_buffer *text)
{
    enum { READ_BYTES = 16384 };
    int descriptor = open("/proc/thread-self/maps", O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        descriptor = open("/proc/self/maps", O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return false;
    char *room;
    ssize_t count = -1;
    while ((room = text_reserve(text, READ_BYTES)) &&
           (count = read(descriptor, room, READ_BYTES)) > 0)
        text->size += count;
    close(descriptor);
    text_append(text, "", 1);
    return count == 0 && !text->failed;
}

bool maps_read(struct maps *maps)
{
    struct text_buffer text = {0}, items = {0};
    bool is_read = read_list(&text);
    for (char *rest = is_read ? text.data : NULL; rest;) {
        struct mapping mapping;
        if (parse_line(strsep(&rest, "\n"), &mapping))
            text_append(&items, (const char *)&mapping, sizeof mapping);
    }
    *maps =
        (struct maps){(struct mapping *)items.data, items.size / sizeof(struct mapping), text.data};
    return is_read && !items.failed;
}

void maps_free(struct maps *maps)
{
    free(maps->items);
    free(maps->text);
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

/* Uses the nearest mapping: a farther one may be the program's own mmap of the file, which it can
 * unmap at any time. */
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
