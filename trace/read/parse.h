/* Parses one line of a trace: text to JSON values, then those to our structs. Keeps no state, so
 * any thread may call. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "trace/catalog.h"
#include "trace/format/fields.h"
#include "trace/read/json_line.h"

enum { MAX_LINE_BYTES = 1 << 20 };

/* What is wrong with a line, without its file and number. */
struct parse_error {
    char text[256];
};

#define NO_HOST_MEMORY "this machine is out of memory"

/* Returns false, for the caller to return. */
__attribute__((format(printf, 2, 3))) bool parse_error_set(struct parse_error *fault,
                                                           const char *format, ...);

/* An object with a string "ev", which `kind` then points to; or NULL. It lies in the spare room of
 * `values`, so add its `span` to the buffer's size to keep it. It also points into `text`, which is
 * overwritten, and must have a NUL at `text[size]`. */
const struct value *parse_line(struct text_buffer *values, char *text, size_t size,
                               const char **kind, struct parse_error *fault);

/* NULL if the member is absent or null. */
const struct value *member_of(const struct value *object, const char *key);

/* Sets the fields of `record` that the line has. Null counts as absent, and 4.0e6 as a number. */
bool parse_fields(const struct value *line, const struct line_layout *layout, void *record,
                  struct parse_error *fault);

/* A whole number from `min` to `max`. `value` may be NULL, which leaves `number` alone. */
bool parse_number(const struct value *value, const char *name, int64_t min, int64_t max,
                  int64_t *number, struct parse_error *fault);

/* The index of `word`, or -1. */
int find_word(const char *word, const char *const *words, size_t count);

/* The lines that have strings, in parse_catalog.c. */
bool parse_start(const struct value *line, struct catalog *catalog, struct parse_error *fault);
bool parse_end(const struct value *line, struct process_end *end, struct parse_error *fault);
bool parse_entry(const struct value *line, enum catalog_table table, struct catalog *catalog,
                 struct parse_error *fault);
