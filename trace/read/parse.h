/* Parses one line of a trace: text to JSON with jansson, then JSON to our structs. Any thread may
 * call; an arena belongs to one thread at a time. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "trace/catalog.h"
#include "trace/format/fields.h"

enum { MAX_LINE_BYTES = 1 << 20 };

/* What is wrong with a line, without its file and number. */
struct fault {
    char text[256];
};

#define NO_HOST_MEMORY "this machine is out of memory"

/* Returns false, for the caller to return. */
__attribute__((format(printf, 2, 3))) bool fault_set(struct fault *fault, const char *format, ...);

/* A bump allocator for parsed JSON, so that a line costs no malloc or free. Starts zeroed. */
struct json_arena {
    struct arena_block *block; /* the newest */
    size_t used;
};

/* Rewinding drops what was parsed since the mark; a zeroed mark frees it all. */
struct json_arena json_arena_mark(struct json_arena *arena);
void json_arena_rewind(struct json_arena *arena, struct json_arena mark);

/* An object with a string "ev", which `kind` then points to; or NULL. It belongs to the arena: read
 * it, but don't change or decref it. */
json_t *parse_line(struct json_arena *arena, const char *text, size_t size, const char **kind,
                   struct fault *fault);

/* Sets the fields of `record` that the line has. Null counts as absent, and 4.0e6 as a number. */
bool parse_fields(json_t *line, const struct line_layout *layout, void *record,
                  struct fault *fault);

/* A whole number from `min` to `max`. `value` may be NULL or null, which leaves `number` alone. */
bool parse_number(const json_t *value, const char *name, int64_t min, int64_t max, int64_t *number,
                  struct fault *fault);

/* The index of `word`, or -1. */
int find_word(const char *word, const char *const *words, size_t count);

/* The lines that have strings, in parse_catalog.c. */
bool parse_start(const json_t *line, struct catalog *catalog, struct fault *fault);
bool parse_end(const json_t *line, struct process_end *end, struct fault *fault);
bool parse_entry(const json_t *line, enum catalog_table table, struct catalog *catalog,
                 struct fault *fault);
