#include "interpose/labels/inductor_code.h"

#include <ctype.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "base/addr_map.h"
#include "base/hash.h"
#include "base/units.h"
#include "trace/text.h"

/* A name of a buffer. Views and reuses are further names for one allocation. */
struct name {
    size_t line;                 /* the index of the line that allocates it */
    struct inductor_line writer; /* the first kernel to use it under this name */
    bool is_written;
    uint32_t pair; /* 1 + the order of the pair whose product it is, or is a cast of; or 0 */
};

struct code_reader {
    struct text_buffer lines; /* of struct inductor_line */
    struct addr_map names;
    struct inductor_line here; /* this line's number, and the last comment */
    struct text_span returned; /* what follows the last "return (" */
    struct text_span last_operand, last_product;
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

static uint32_t number_in(struct text_span buffer)
{
    const char *digits = end_of(buffer);
    while (isdigit((unsigned char)digits[-1]))
        digits--;
    return strtoul(digits, NULL, 10);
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
        if (find(value, "# reuse"))
            name.is_written = false, name.pair = 0;
    } else {
        name.is_written = !starts_with(value, "empty"); /* an operator makes its own result */
        name.line = add_line(reading, (struct inductor_line){reading->here.number, .buffer = target,
                                                             .order = number_in(target)});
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
            *name = (struct name){name->line, reading->here, true, name->pair};
        const struct inductor_line *line = (struct inductor_line *)reading->lines.data + name->line;
        if (returns || !line->operators.start)
            describe(reading, name);
    }
}

/* A line that allocated the buffer for an earlier use is described by that. */
static void mark_pair(struct code_reader *reading, struct text_span product, uint32_t order)
{
    struct name *name = addr_map_get(&reading->names, key_of(product));
    if (!name || reading->lines.failed || !reading->lines.data)
        return;
    name->pair = order + 1;
    struct inductor_line *line = (struct inductor_line *)reading->lines.data + name->line;
    if (key_of(line->buffer) == key_of(product)) {
        line->is_in_pair = true;
        line->order = order;
    }
}

static void read_product(struct code_reader *reading, struct text_span call)
{
    const char *out = find(call, "out=");
    struct text_span rest = from(call, out ? out : end_of(call));
    struct text_span product = take_buffer(&rest), operand = take_buffer(&call);
    if (!product.length)
        return;
    if (key_of(operand) == key_of(reading->last_operand)) {
        uint32_t order = min_u64(number_in(product), number_in(reading->last_product));
        mark_pair(reading, product, order);
        mark_pair(reading, reading->last_product, order);
    }
    reading->last_operand = operand;
    reading->last_product = product;
}

/* Under autocast, a pointwise kernel with two buffers makes a product into the gradient. */
static void read_cast(struct code_reader *reading, struct text_span call)
{
    const struct name *source = addr_map_get(&reading->names, key_of(take_buffer(&call)));
    struct name *result = addr_map_get(&reading->names, key_of(take_buffer(&call)));
    if (source && result && !take_buffer(&call).length)
        result->pair = source->pair;
}

static void read_line(struct code_reader *reading, struct text_span line)
{
    while (line.length && *line.start == ' ')
        line = from(line, line.start + 1);
    if (starts_with(line, "extern_kernels.mm("))
        read_product(reading, line);
    if (starts_with(line, "return ("))
        reading->returned = from(line, line.start + strlen("return ("));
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
    if (starts_with(line, "triton_poi_"))
        read_cast(reading, line);
}

/* Each item ends with a comma: `None, buf4, reinterpret_tensor(buf2, (8, ), (1, ), 0), )`. */
static void read_outputs(const struct code_reader *reading, struct inductor_code *code)
{
    const char *start = reading->returned.start;
    struct addr_map returned_pairs = ADDR_MAP_OF(bool);
    for (size_t i = 0, depth = 0; code->count && i < reading->returned.length; i++) {
        const char *at = reading->returned.start + i;
        depth += (*at == '(') - (*at == ')');
        if (*at != ',' || depth)
            continue;
        struct text_span buffer = take_buffer(&(struct text_span){start, at - start});
        const struct name *name = addr_map_get(&reading->names, key_of(buffer));
        code->output_count++;
        if (name) {
            code->lines[name->line].output = code->output_count;
            code->lines[name->line].order = number_in(buffer);
            addr_map_put(&returned_pairs, name->pair);
        }
        start = at + 1;
    }
    /* A tied weight's product is added to another, so the next gradient is another module's. */
    for (size_t i = 0; i < code->count; i++)
        if (!addr_map_get(&returned_pairs, code->lines[i].order + 1))
            code->lines[i].is_in_pair = false;
    addr_map_clear(&returned_pairs);
}

struct inductor_code inductor_read(const char *text)
{
    struct code_reader reading = {.names = ADDR_MAP_OF(struct name)};
    while (*text) {
        struct text_span line = {text, strcspn(text, "\n")};
        reading.here.number++;
        read_line(&reading, line);
        text += line.length + (text[line.length] == '\n');
    }
    struct inductor_code code = {
        .lines = (struct inductor_line *)reading.lines.data,
        .count = reading.lines.failed ? 0 : reading.lines.size / sizeof *code.lines};
    read_outputs(&reading, &code);
    addr_map_clear(&reading.names);
    return code;
}
