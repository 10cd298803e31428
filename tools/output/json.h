/* Helpers for --json, which prints one object built with jansson. Sizes are in bytes and times in
 * nanoseconds, and their keys end in _bytes and _ns. */
#pragma once

#include <jansson.h>
#include <stdint.h>

/* Each returns a new reference, for json_pack's "o" or for json_put. */
json_t *json_u64(uint64_t value);
json_t *json_ratio(uint64_t part, uint64_t whole); /* 0 of nothing */
json_t *json_text(const char *text); /* null for NULL; for paths too, which need not be UTF-8 */

/* These steal the reference to `value`. */
void json_put(json_t *object, const char *key, json_t *value);
void json_push(json_t *array, json_t *value);

void json_put_u64(json_t *object, const char *key, uint64_t value);

/* Prints it on stdout, and drops the reference. */
void json_print(json_t *root);
