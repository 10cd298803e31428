#include "interpose/labels/inductor_code.h"

#include <ctype.h>
#include <stdbool.h>
#include <string.h>

#include "base/addr_map.h"
#include "base/hash.h"
#include "trace/text.h"

/* A name of a buffer. Views and reuses are further names for one allocation. */
struct name {
    size_t line;                 /* the index of the line that allocates it */
    struct inductor_line writer; /* the first kernel to use it under this name */
    bool is_written;
};

struct code_reader {
    struct text_buffer lines; /* of struct inductor_line */
    struct addr_map names;
    struct inductor_line here; /* this line's number, and the last comment */
};

static const char *end_of(struct text_span span)
{
    return span.start + span.length;
}

static const char *find(struct text_span span, const char *text)
{
    return memmem(span.start, span.length, text, strlen(text));
}

static bool starts_with(struct text_span span, const char *text)
{
    return span.length >= strlen(text) && memcmp(span.start, text, strlen(text)) == 0;
}

static struct text_span from(struct text_span span, const char *start)
{
    return (struct text_span){start, end_of(span) - start};
}

/* What follows `opening`, up to the next "]". */
static struct text_span list_after(struct text_span line, const char *opening)
{
    const char *start = find(line, opening);
    struct text_span rest = from(line, start ? start + strlen(opening) : end_of(line));
    const char *end = find(rest, "]");
    return (struct text_span){rest.start, end ? end - rest.start : 0};
}

struct text_span span_take_item(struct text_span *list)
{
    if (list->length == 0)
        return *list;
    const char *comma = find(*list, ", ");
    struct text_span item = {list->start, comma ? (size_t)(comma - list->start) : list->length};
    *list = from(*list, comma ? comma + strlen(", ") : end_of(*list));
    return item;
}

static bool is_in_word(char letter)
{
    return isalnum((unsigned char)letter) || letter == '_';
}

/* Takes the next word that ends like "buf12"; a subgraph's buffers have a prefix. */
static struct text_span take_buffer(struct text_span *text)
{
    for (const char *at; (at = find(*text, "buf"));) {
        const char *start = at, *digits = at + strlen("buf"), *end = digits;
        while (start > text->start && is_in_word(start[-1]))
            start--;
        while (end < end_of(*text) && isdigit((unsigned char)*end))
            end++;
        *text = from(*text, end);
        if (end > digits && (text->length == 0 || !is_in_word(*end)))
            return (struct text_span){start, end - start};
    }
    return (struct text_span){0};
}

static uint64_t key_of(struct text_span word)
{
    return hash_bytes(HASH_SEED, word.start, word.length);
}

static size_t add_line(struct code_reader *reading, struct inductor_line line)
{
    text_append(&reading->lines, (const char *)&line, sizeof line);
    return reading->lines.size / sizeof line - 1;
}

static void describe(struct code_reader *reading, const struct name *name)
{
    if (reading->lines.failed || !reading->lines.data)
        return;
    struct inductor_line *line = (struct inductor_line *)reading->lines.data + name->line;
    line->nodes = name->writer.nodes;
    line->operators = name->writer.operators;
}

static void read_assignment(struct code_reader *reading, struct text_span target,
                            struct text_span value)
{
    struct text_span rest = value, source = take_buffer(&rest);
    const struct name *old = addr_map_get(&reading->names, key_of(source));
    struct name name = {.writer = reading->here};
    if (source.start == value.start || starts_with(value, "reinterpret_tensor(")) {
        if (!old)
            return;
        name = *old;
        name.is_written &= !find(value, "# reuse");
    } else {
        name.is_written = !starts_with(value, "empty"); /* an operator makes its own result */
        name.line =
            add_line(reading, (struct inductor_line){reading->here.number, .buffer = target});
        if (name.is_written)
            describe(reading, &name);
    }
    struct name *slot = addr_map_put(&reading->names, key_of(target));
    if (slot)
        *slot = name;
}

/* A kernel's line may allocate too: a workspace, or a copy of an argument. */
static void read_use(struct code_reader *reading, struct text_span text, bool returns)
{
    struct text_span word = take_buffer(&text);
    if (word.length && !returns)
        add_line(reading, reading->here);
    for (; word.length; word = take_buffer(&text)) {
        struct name *name = addr_map_get(&reading->names, key_of(word));
        if (!name || reading->lines.failed || !reading->lines.data ||
            (returns ? !name->is_written : name->is_written))
            continue;
        if (!returns)
            *name = (struct name){name->line, reading->here, true};
        const struct inductor_line *line = (struct inductor_line *)reading->lines.data + name->line;
        if (returns || !line->operators.start)
            describe(reading, name);
    }
}

static void read_line(struct code_reader *reading, struct text_span line)
{
    while (line.length && *line.start == ' ')
        line = from(line, line.start + 1);
    if (starts_with(line, "#") && find(line, "Source Nodes: [")) {
        reading->here.nodes = list_after(line, "Source Nodes: [");
        reading->here.operators = list_after(line, "Original ATen: [");
    } else if (starts_with(line, "def ")) {
        reading->here = (struct inductor_line){.number = reading->here.number};
    } else if (!starts_with(line, "#") && !starts_with(line, "del ") &&
               !starts_with(line, "assert")) {
        struct text_span rest = line, target = take_buffer(&rest);
        if (target.start == line.start && starts_with(rest, " = "))
            read_assignment(reading, target, from(rest, rest.start + strlen(" = ")));
        else
            read_use(reading, line, starts_with(line, "return "));
    }
}

struct inductor_line *inductor_read(const char *code, size_t *count)
{
    struct code_reader reading = {.names = ADDR_MAP_OF(struct name)};
    while (*code) {
        struct text_span line = {code, strcspn(code, "\n")};
        reading.here.number++;
        read_line(&reading, line);
        code += line.length + (code[line.length] == '\n');
    }
    addr_map_clear(&reading.names);
    *count = reading.lines.failed ? 0 : reading.lines.size / sizeof(struct inductor_line);
    return (struct inductor_line *)reading.lines.data;
}
