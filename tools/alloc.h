/* Allocation helpers and dynamic arrays for the command. They print one line and exit if malloc
 * fails. What they return is freed with free(). Any thread may call. */
#pragma once

#include <stdarg.h>
#include <stddef.h>

#include "base/array.h"

/* Returns `pointer`, unless it is NULL: `must(addr_map_put(&map, key))`. */
__attribute__((returns_nonnull)) void *must(void *pointer);

__attribute__((returns_nonnull)) void *must_calloc(size_t count, size_t size);
char *must_strdup(const char *text); /* NULL stays NULL */
__attribute__((format(printf, 1, 2), returns_nonnull)) char *must_format(const char *format, ...);
__attribute__((format(printf, 1, 0), returns_nonnull)) char *must_vformat(const char *format,
                                                                          va_list arguments);

/* A growing array: `struct { struct row *items; size_t count, capacity; }`, all zero when empty. */
#define ARRAY_OF(type)          \
    struct {                    \
        type *items;            \
        size_t count, capacity; \
    }

/* Appends a zeroed item and yields its address, which is good until the next push. */
#define ARRAY_PUSH(array)                                                                 \
    ((array)->items = array_make_room((array)->items, (array)->count, &(array)->capacity, \
                                      sizeof *(array)->items),                            \
     &(array)->items[(array)->count++])

#define ARRAY_SORT(array, compare) \
    array_sort((array)->items, (array)->count, sizeof *(array)->items, compare)

/* `FOR_EACH(row, &rows) total += row->bytes;` */
// NOLINTBEGIN(bugprone-macro-parentheses): `item` is declared
#define FOR_EACH(item, array)                                \
    for (__typeof__(*(array)->items) *item = (array)->items; \
         (item) && (item) < (array)->items + (array)->count; (item)++)
// NOLINTEND(bugprone-macro-parentheses)

__attribute__((returns_nonnull)) void *array_make_room(void *items, size_t count, size_t *capacity,
                                                       size_t item_size);
void array_sort(void *items, size_t count, size_t item_size,
                int (*compare)(const void *, const void *));
