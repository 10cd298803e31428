#include "tools/output/json.h"

#include <stdio.h>
#include <stdlib.h>

#include "tools/alloc.h"
#include "tools/output/text.h"

enum {
    INDENT = 2,
    SIGNIFICANT_DIGITS = 15 /* more would show rounding errors, as in 0.30000000000000004 */
};

json_t *json_u64(uint64_t value)
{
    return must(value > INT64_MAX ? json_real((double)value) : json_integer((json_int_t)value));
}

json_t *json_ratio(uint64_t part, uint64_t whole)
{
    return must(json_real(whole ? (double)part / (double)whole : 0));
}

json_t *json_text(const char *text)
{
    json_t *string = text ? json_string(text) : json_null();
    if (string)
        return string;
    char *safe = text_safe(text);
    string = json_string(safe);
    free(safe);
    return must(string);
}

void json_put(json_t *object, const char *key, json_t *value)
{
    must(json_object_set_new(object, key, value) == 0 ? object : NULL);
}

void json_push(json_t *array, json_t *value)
{
    must(json_array_append_new(array, value) == 0 ? array : NULL);
}

void json_put_u64(json_t *object, const char *key, uint64_t value)
{
    json_put(object, key, json_u64(value));
}

void json_print(json_t *root)
{
    /* main checks stdout for errors. ASCII, because jansson would leave C1 controls unescaped. */
    json_dumpf(must(root), stdout,
               JSON_INDENT(INDENT) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(SIGNIFICANT_DIGITS));
    putchar('\n');
    json_decref(root);
}
