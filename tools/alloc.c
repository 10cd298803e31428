#include "tools/alloc.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "tools/command.h"

enum { FIRST_CAPACITY = 4 };

void *must(void *pointer)
{
    if (pointer)
        return pointer;
    log_error("out of host memory");
    _exit(STATUS_BAD_INPUT); /* not exit: other threads may be running */
}

void *must_calloc(size_t count, size_t size)
{
    return must(calloc(count ? count : 1, size ? size : 1));
}

char *must_strdup(const char *text)
{
    return text ? must(strdup(text)) : NULL;
}

char *must_vformat(const char *format, va_list arguments)
{
    char *text;
    return must(vasprintf(&text, format, arguments) < 0 ? NULL : text);
}

char *must_format(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = must_vformat(format, arguments);
    va_end(arguments);
    return text;
}

void *array_make_room(void *items, size_t count, size_t *capacity, size_t item_size)
{
    if (!items || count == *capacity) {
        *capacity = count ? 2 * count : FIRST_CAPACITY;
        items = must(reallocarray(items, *capacity, item_size));
    }
    memset((char *)items + count * item_size, 0, item_size);
    return items;
}

void array_sort(void *items, size_t count, size_t item_size,
                int (*compare)(const void *, const void *))
{
    if (count > 1) /* qsort may not be given NULL */
        qsort(items, count, item_size, compare);
}
