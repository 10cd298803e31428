#include "trace/read/parse.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/macros.h"

bool parse_error_set(struct parse_error *fault, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(fault->text, sizeof fault->text, format, arguments);
    va_end(arguments);
    return false;
}

/* Keys and words are a few bytes long, for which a call to strcmp costs more than the work. */
static inline bool is_same_word(const char *a, const char *b)
{
    for (; *a == *b; a++, b++)
        if (!*a)
            return true;
    return false;
}

const struct value *member_of(const struct value *object, const char *key)
{
    const struct value *end = value_after(object);
    for (const struct value *name = object + 1; name < end; name = value_after(name + 1))
        if (is_same_word(name->text, key))
            return name[1].type == VALUE_NULL ? NULL : name + 1;
    return NULL;
}

static const struct value *refuse_json(const struct json_failure *failure,
                                       struct parse_error *fault)
{
    if (failure->cause)
        parse_error_set(fault, "not one whole JSON object, at column %zu: %s", failure->column,
                        failure->cause);
    else
        parse_error_set(fault, "the line nests deeper than the limit of %d", MAX_JSON_DEPTH);
    return NULL;
}

const struct value *parse_line(struct text_buffer *values, char *text, size_t size,
                               const char **kind, struct parse_error *fault)
{
    struct value *line = (void *)text_reserve(values, json_most_values(size) * sizeof *line);
    if (!line) {
        parse_error_set(fault, NO_HOST_MEMORY);
        return NULL;
    }
    struct json_failure failure;
    if (!json_parse_line(text, size, line, &failure))
        return refuse_json(&failure, fault);
    const struct value *name = line->type == VALUE_OBJECT ? member_of(line, "ev") : NULL;
    if (!name || name->type != VALUE_TEXT) {
        parse_error_set(fault, "not a line of a trace: it has no \"ev\" that names its kind");
        return NULL;
    }
    *kind = name->text;
    return line;
}

bool parse_number(const struct value *value, const char *name, int64_t min, int64_t max,
                  int64_t *number, struct parse_error *fault)
{
    if (!value)
        return true;
    bool whole = value->type == VALUE_INTEGER;
    int64_t found = whole ? value->integer : 0;
    if (value->type == VALUE_REAL && value->real >= -0x1p63 && value->real < 0x1p63) {
        found = (int64_t)value->real;
        whole = (double)found == value->real;
    }
    if (!whole || found < min || found > max)
        return parse_error_set(fault, "\"%s\" must be a whole number from %lld to %lld", name,
                               (long long)min, (long long)max);
    *number = found;
    return true;
}

int find_word(const char *word, const char *const *words, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (is_same_word(words[i], word))
            return (int)i;
    return -1;
}

static bool parse_word(const struct value *value, const struct field *field, int64_t *number,
                       struct parse_error *fault)
{
    if (value->type != VALUE_TEXT)
        return parse_error_set(fault, "\"%s\" must be a word, such as \"%s\"", field->name,
                               field->words[0]);
    int index = find_word(value->text, field->words, field->max + 1);
    if (index < 0 && !field->open)
        return parse_error_set(fault, "\"%s\" is \"%.40s\", which this version doesn't know",
                               field->name, value->text);
    *number = index < 0 ? 0 : index;
    return true;
}

static bool parse_value(const struct value *value, const struct field *field, int64_t *number,
                        struct parse_error *fault)
{
    switch (field->type) {
    case FIELD_WORD:
        return parse_word(value, field, number, fault);
    case FIELD_FLAG:
        if (value->type !=
            VALUE_BOOLEAN) /* pandas turns a column of true and null into 1.0 and null */
            return parse_number(value, field->name, 0, 1, number, fault);
        *number = value->integer;
        return true;
    case FIELD_DEVICE:
        return parse_number(value, field->name, NO_DEVICE, MAX_DEVICES - 1, number, fault);
    default:
        return parse_number(value, field->name, 0, (int64_t)field->max, number, fault);
    }
}

/* Keys mostly come in the table's order, so the search starts at `from`, after the last found. */
static const struct field *find_field(const struct field *from, const struct field *end,
                                      const struct value *key)
{
    size_t key_bytes = key->size + FIELD_KEY_PUNCTUATION;
    for (; from < end; from++)
        if (from->key_bytes == key_bytes && is_same_word(from->name, key->text))
            return from;
    return NULL;
}

static bool parse_table(const struct value *line, const struct line_layout *layout,
                        const struct field_table *table, void *record, struct parse_error *fault)
{
    uint64_t seen = 0;
    const struct field *first = table->fields, *next = first, *after = first + table->count;
    const struct value *end = value_after(line);
    for (const struct value *key = line + 1; key < end; key = value_after(key + 1)) {
        const struct value *value = key + 1;
        if (value->type == VALUE_NULL || is_same_word(key->text, "ev"))
            continue;
        const struct field *field = find_field(next, after, key) ?: find_field(first, next, key);
        if (!field)
            continue;
        int64_t number = 0;
        if (!parse_value(value, field, &number, fault))
            return false;
        field_set(field, record, number);
        seen |= UINT64_C(1) << (field - first);
        next = field + 1;
    }
    for (const struct field *field = first; field < after; field++)
        if (UNLIKELY(field->needed & layout->kind_bit) && !(seen >> (field - first) & 1))
            return parse_error_set(fault, "this \"%s\" line has no \"%s\"", layout->kind,
                                   field->name);
    return true;
}

__attribute__((flatten)) bool parse_fields(const struct value *line,
                                           const struct line_layout *layout, void *record,
                                           struct parse_error *fault)
{
    for (size_t i = 0; i < COUNT_OF(layout->tables) && layout->tables[i]; i++)
        if (!parse_table(line, layout, layout->tables[i], record, fault))
            return false;
    return true;
}
