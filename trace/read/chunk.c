#include "trace/read/chunk.h"

#include <stdlib.h>
#include <string.h>

#include "trace/format/format.h"

#define UTF8_MARK "\xef\xbb\xbf"

/* Appends up to `bytes`, and says whether they finish a line or the input. */
static bool read_more(struct chunk *chunk, struct input *input, size_t bytes)
{
    char *room = text_reserve(&chunk->text, bytes);
    ssize_t count = room ? input_read(input, room, bytes, &chunk->error) : -1;
    if (!room)
        read_failed(&chunk->error, input_name(input), 0, NO_HOST_MEMORY);
    chunk->read_failed = count < 0;
    chunk->is_last = count <= 0;
    if (chunk->is_last)
        return true;
    chunk->text.size += count;
    return memchr(room, '\n', count);
}

void chunk_fill(struct chunk *chunk, struct chunk_source *source, size_t bytes)
{
    struct text_buffer *text = &chunk->text;
    chunk->is_first = !source->started;
    source->started = true;
    text->size = 0;
    text_append(text, source->rest.data, source->rest.size);
    text->failed |= source->rest.failed;
    source->rest.size = 0;

    while (!read_more(chunk, source->input, bytes)) {
        if (text->size > MAX_LINE_BYTES) { /* parsing refuses it, so read no further */
            chunk->is_last = true;
            return;
        }
    }
    if (chunk->read_failed) {
        text->size = 0;
    } else if (!chunk->is_last) {
        const char *rest = (const char *)memrchr(text->data, '\n', text->size) + 1;
        text_append(&source->rest, rest, text->data + text->size - rest);
        text->size = rest - text->data;
    }
}

static bool is_blank(const char *text, const char *end)
{
    while (text < end && (*text == ' ' || *text == '\t' || *text == '\r'))
        text++;
    return text == end;
}

static bool parse_event(const struct value *json, enum event_kind kind, struct event *event,
                        struct parse_error *fault)
{
    struct line_layout layout = {event_kind_words[kind], UINT32_C(1) << kind, {&event_fields}};
    *event = (struct event){.kind = kind};
    return parse_fields(json, &layout, event, fault);
}

/* An event is decoded here. Other lines keep their JSON for reader.c. */
static bool parse_one(struct chunk *chunk, char *text, size_t size, bool finished)
{
    if (size > MAX_LINE_BYTES)
        return parse_error_set(&chunk->fault, "the line is longer than the limit of %d bytes",
                               MAX_LINE_BYTES);
    struct parsed_line *line = (void *)text_reserve(&chunk->parsed, sizeof *line);
    if (!line || chunk->text.failed)
        return parse_error_set(&chunk->fault, NO_HOST_MEMORY);
    line->number = chunk->line_count;
    char after = text[size];
    text[size] = '\0';
    const struct value *json = parse_line(&chunk->values, text, size, &line->kind, &chunk->fault);
    text[size] = after;
    if (!json) {
        /* After a crash of the machine, a file may end in zeros. */
        chunk->torn = !finished && (text[0] == '{' || text[0] == '\0');
        return false;
    }
    int kind = find_word(line->kind, event_kind_words, EVENT_KINDS);
    line->is_event = kind >= 0;
    if (line->is_event && !parse_event(json, kind, &line->event, &chunk->fault))
        return false;
    if (!line->is_event) {
        line->values_at = chunk->values.size;
        chunk->values.size += json->span * sizeof *json;
    }
    chunk->parsed.size += sizeof *line;
    return true;
}

static bool starts_with(const struct text_buffer *text, const char *prefix)
{
    return text->size >= strlen(prefix) && memcmp(text->data, prefix, strlen(prefix)) == 0;
}

/* Recognises a file that an editor or `jq .` has reformatted, where the parser's error would
 * confuse. */
static void explain_first_line(struct chunk *chunk)
{
    const struct text_buffer *text = &chunk->text;
    if (starts_with(text, "\xff\xfe") || starts_with(text, "\xfe\xff"))
        parse_error_set(&chunk->fault, "the file is UTF-16; save it as UTF-8");
    else if (starts_with(text, "{\n") || starts_with(text, "{\r\n"))
        parse_error_set(&chunk->fault,
                        "a trace has one JSON object a line; pass it through `jq -c .`");
    else if (starts_with(text, "["))
        parse_error_set(&chunk->fault,
                        "a trace has one JSON object a line; pass it through `jq -c .[]`");
    else if (text->size && !memchr(text->data, '\n', text->size) &&
             memchr(text->data, '\r', text->size))
        parse_error_set(&chunk->fault, "its lines end in a bare CR; save it with LF or CRLF");
    else
        return;
    chunk->torn = false;
}

void chunk_parse(struct chunk *chunk)
{
    text_reserve(&chunk->text, 1); /* for the NUL after a last line that has no newline */
    chunk->values.size = chunk->parsed.size = chunk->line_count = 0;
    chunk->faulty = chunk->torn = false;

    size_t at = chunk->is_first && starts_with(&chunk->text, UTF8_MARK) ? strlen(UTF8_MARK) : 0;
    while (at < chunk->text.size && !chunk->faulty) {
        char *text = chunk->text.data + at;
        const char *newline = memchr(text, '\n', chunk->text.size - at);
        size_t size = newline ? (size_t)(newline - text) : chunk->text.size - at;
        chunk->line_count++;
        if (size > MAX_LINE_BYTES || !is_blank(text, text + size))
            chunk->faulty = !parse_one(chunk, text, size, newline);
        at += size + 1;
    }
    if (chunk->faulty && chunk->is_first && chunk->line_count == 1)
        explain_first_line(chunk);
}

void chunk_clear(struct chunk *chunk)
{
    free(chunk->values.data);
    free(chunk->text.data);
    free(chunk->parsed.data);
}
