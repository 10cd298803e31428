#include "trace/read/parse.h"

#include <stdalign.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "base/units.h"

enum { ARENA_BLOCK_BYTES = 64 * 1024 };

struct arena_block {
    struct arena_block *older;
    size_t size;
    char bytes[];
};

/* Set while this thread is inside jansson's parser. At other times jansson gets malloc and free. */
static THREAD_LOCAL struct json_arena *parsing_into;

static bool add_block(struct json_arena *arena, size_t size)
{
    size = max_u64(size, ARENA_BLOCK_BYTES);
    struct arena_block *block = malloc(sizeof *block + size);
    if (!block)
        return false;
    *block = (struct arena_block){arena->block, size};
    *arena = (struct json_arena){block, 0};
    return true;
}

static void *allocate_json(size_t size)
{
    struct json_arena *arena = parsing_into;
    if (UNLIKELY(!arena))
        return malloc(size);
    size = round_up(size, alignof(json_int_t));
    if (UNLIKELY(!arena->block || arena->block->size - arena->used < size) &&
        !add_block(arena, size))
        return NULL;
    arena->used += size;
    return arena->block->bytes + arena->used - size;
}

static void free_json(void *pointer)
{
    if (UNLIKELY(!parsing_into))
        free(pointer);
}

/* Before main, since jansson's hooks are global. The shim doesn't link this file. */
__attribute__((constructor)) static void hook_jansson(void)
{
    json_set_alloc_funcs(allocate_json, free_json);
}

void json_arena_rewind(struct json_arena *arena, struct json_arena mark)
{
    while (arena->block != mark.block) {
        struct arena_block *older = arena->block->older;
        free(arena->block);
        arena->block = older;
    }
    arena->used = mark.used;
}

struct json_arena json_arena_mark(struct json_arena *arena)
{
    /* With room for an ordinary line, so that rewinding after each doesn't free a block. */
    if (!arena->block || arena->used > arena->block->size - ARENA_BLOCK_BYTES / 8)
        add_block(arena, 0);
    return *arena;
}

bool fault_set(struct fault *fault, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(fault->text, sizeof fault->text, format, arguments);
    va_end(arguments);
    return false;
}

static void explain_bad_json(const json_error_t *error, struct fault *fault)
{
    if (json_error_code(error) == json_error_stack_overflow)
        fault_set(fault, "the line nests deeper than the limit of %d", JSON_PARSER_MAX_DEPTH);
    else
        fault_set(fault, "not one whole JSON object: %s, at column %d", error->text, error->column);
}

json_t *parse_line(struct json_arena *arena, const char *text, size_t size, const char **kind,
                   struct fault *fault)
{
    json_error_t error;
    parsing_into = arena;
    json_t *line = json_loadb(text, size, 0, &error);
    /* A number too big for jansson may be in a field that we skip. */
    if (!line && json_error_code(&error) == json_error_numeric_overflow)
        line = json_loadb(text, size, JSON_DECODE_INT_AS_REAL, &error);
    parsing_into = NULL;

    if (!line) {
        explain_bad_json(&error, fault);
        return NULL;
    }
    *kind = json_string_value(json_object_get(line, "ev"));
    if (!*kind)
        fault_set(fault, "not a line of a trace: it has no \"ev\" that names its kind");
    return *kind ? line : NULL;
}

bool parse_number(const json_t *value, const char *name, int64_t min, int64_t max, int64_t *number,
                  struct fault *fault)
{
    if (!value || json_is_null(value))
        return true;
    bool whole = json_is_integer(value);
    int64_t found = json_integer_value(value);
    if (json_is_real(value) && json_real_value(value) >= -0x1p63 &&
        json_real_value(value) < 0x1p63) {
        found = (int64_t)json_real_value(value);
        whole = (double)found == json_real_value(value);
    }
    if (!whole || found < min || found > max)
        return fault_set(fault, "\"%s\" must be a whole number from %lld to %lld", name,
                         (long long)min, (long long)max);
    *number = found;
    return true;
}

int find_word(const char *word, const char *const *words, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (words[i][0] == word[0] && strcmp(words[i], word) == 0)
            return (int)i;
    return -1;
}

static bool parse_word(const json_t *value, const struct field *field, int64_t *number,
                       struct fault *fault)
{
    if (!json_is_string(value))
        return fault_set(fault, "\"%s\" must be a word, such as \"%s\"", field->name,
                         field->words[0]);
    int index = find_word(json_string_value(value), field->words, field->max + 1);
    if (index < 0 && !field->open)
        return fault_set(fault, "\"%s\" is \"%.40s\", which this version doesn't know", field->name,
                         json_string_value(value));
    *number = index < 0 ? 0 : index;
    return true;
}

static bool parse_value(const json_t *value, const struct field *field, int64_t *number,
                        struct fault *fault)
{
    switch (field->type) {
    case FIELD_WORD:
        return parse_word(value, field, number, fault);
    case FIELD_FLAG:
        if (!json_is_boolean(value)) /* pandas turns a column of true and null into 1.0 and null */
            return parse_number(value, field->name, 0, 1, number, fault);
        *number = json_is_true(value);
        return true;
    case FIELD_DEVICE:
        return parse_number(value, field->name, NO_DEVICE, MAX_DEVICES - 1, number, fault);
    default:
        return parse_number(value, field->name, 0, (int64_t)field->max, number, fault);
    }
}

/* Keys mostly come in the table's order, so the search starts after the last one found. */
static const struct field *find_field(const struct field_table *table, size_t *next,
                                      const char *key, size_t key_size)
{
    for (size_t tried = 0, i = *next; tried < table->count; tried++, i++) {
        i = i < table->count ? i : 0;
        const struct field *field = &table->fields[i];
        if (field->key_bytes == key_size + FIELD_KEY_PUNCTUATION &&
            memcmp(field->name, key, key_size) == 0) {
            *next = i + 1;
            return field;
        }
    }
    return NULL;
}

static bool parse_table(json_t *line, const struct line_layout *layout,
                        const struct field_table *table, void *record, struct fault *fault)
{
    uint64_t seen = 0;
    size_t next = 0;
    for (void *at = json_object_iter(line); at; at = json_object_iter_next(line, at)) {
        const struct field *field =
            find_field(table, &next, json_object_iter_key(at), json_object_iter_key_len(at));
        const json_t *value = json_object_iter_value(at);
        if (!field || json_is_null(value))
            continue;
        int64_t number = 0;
        if (!parse_value(value, field, &number, fault))
            return false;
        field_set(field, record, number);
        seen |= UINT64_C(1) << (field - table->fields);
    }
    for (size_t i = 0; i < table->count; i++)
        if ((table->fields[i].needed & layout->kind_bit) && !(seen >> i & 1))
            return fault_set(fault, "this \"%s\" line has no \"%s\"", layout->kind,
                             table->fields[i].name);
    return true;
}

bool parse_fields(json_t *line, const struct line_layout *layout, void *record, struct fault *fault)
{
    for (size_t i = 0; i < COUNT_OF(layout->tables) && layout->tables[i]; i++)
        if (!parse_table(line, layout, layout->tables[i], record, fault))
            return false;
    return true;
}
