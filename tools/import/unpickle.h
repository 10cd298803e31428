/* Reads the plain data of a Python pickle, of protocol 2 to 5: numbers, strings, lists, tuples and
 * dicts. The opcodes that import or call anything are not implemented, so a file can run nothing.
 * The result owns its values. One thread at a time for each. */
#pragma once

#include "tools/alloc.h"
#include "trace/read/input.h"
#include "trace/text.h"

/* A value is its type, above either an index into `objects` or a PICKLED_SMALL number itself. */
typedef uint32_t pickled;
enum pickled_type {
    PICKLED_NONE,  /* also floats, bytes and numbers over 64 bits, which nothing here reads */
    PICKLED_SMALL, /* booleans too */
    PICKLED_INTEGER,
    PICKLED_TEXT,
    PICKLED_LIST, /* tuples and sets too */
    PICKLED_DICT, /* its items are key, value, key, value */
};
enum { PICKLED_INDEX_BITS = 29, PICKLED_INDEX_MASK = (1 << PICKLED_INDEX_BITS) - 1 };

struct pickled_object {
    uint32_t count; /* of items */
    uint32_t note;  /* 0 until the caller caches something here; shared values are one object */
    union {
        int64_t integer;
        uint64_t text_at;
        struct {
            uint32_t items_at, capacity;
        };
    };
};

struct unpickled {
    pickled root;
    ARRAY_OF(struct pickled_object) objects;
    ARRAY_OF(pickled) items;
    struct text_buffer texts; /* each ends with a NUL, and is cut at CATALOG_MAX_TEXT */
};

bool starts_like_a_pickle(const char *bytes, size_t size);

/* Clear the result even after an error. Lists and dicts may contain themselves. */
bool unpickle(struct input *input, struct unpickled *data, struct read_error *error);
void unpickled_clear(struct unpickled *data);

static inline enum pickled_type pickled_type(pickled value)
{
    return value >> PICKLED_INDEX_BITS;
}

/* Not for PICKLED_NONE or PICKLED_SMALL. */
static inline struct pickled_object *pickled_object(const struct unpickled *data, pickled value)
{
    return &data->objects.items[value & PICKLED_INDEX_MASK];
}

/* For FOR_EACH. Empty unless the value is of that type. */
struct pickled_items {
    const pickled *items;
    size_t count;
};

static inline struct pickled_items pickled_items(const struct unpickled *data, pickled value,
                                                 enum pickled_type type)
{
    const struct pickled_object *object =
        pickled_type(value) == type ? pickled_object(data, value) : NULL;
    if (!object || !object->count)
        return (struct pickled_items){0};
    return (struct pickled_items){data->items.items + object->items_at, object->count};
}

/* "" unless it is a string. */
static inline const char *pickled_text(const struct unpickled *data, pickled value)
{
    bool is_text = pickled_type(value) == PICKLED_TEXT;
    return is_text ? data->texts.data + pickled_object(data, value)->text_at : "";
}

/* -1 unless it is a whole number. */
static inline int64_t pickled_integer(const struct unpickled *data, pickled value)
{
    if (pickled_type(value) == PICKLED_SMALL)
        return value & PICKLED_INDEX_MASK;
    return pickled_type(value) == PICKLED_INTEGER ? pickled_object(data, value)->integer : -1;
}
