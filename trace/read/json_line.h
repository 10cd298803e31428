/* Parses one line of JSON into a flat array of values, without a call to malloc for each. This is
 * the one place that knows the parser, RapidJSON. Keeps no state, so any thread may call. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { MAX_JSON_DEPTH = 2048 };

enum value_type {
    VALUE_NULL,
    VALUE_BOOLEAN,
    VALUE_INTEGER,
    VALUE_REAL,
    VALUE_TEXT,
    VALUE_LIST,
    VALUE_OBJECT
};

/* A list is followed by its items, and an object by each key and its value. */
struct value {
    uint32_t type : 3;  /* enum value_type */
    uint32_t size : 29; /* bytes of text, items or members */
    uint32_t span;      /* array elements that it takes, with all that it contains */
    union {
        int64_t integer; /* a boolean too */
        double real;
        const char *text; /* valid UTF-8, ended by its only NUL */
    };
};

/* The most values that `bytes` of text can have. */
static inline size_t json_most_values(size_t bytes)
{
    return bytes + 1;
}

struct json_failure {
    const char *cause; /* a static sentence; NULL if it nests deeper than MAX_JSON_DEPTH */
    size_t column;
};

/* `text[size]` must be a NUL. Strings are decoded in place, and `values` point into `text`. */
bool json_parse_line(char *text, size_t size, struct value *values, struct json_failure *failure);

static inline const struct value *value_after(const struct value *value)
{
    return value + value->span;
}

#ifdef __cplusplus
}
#endif
