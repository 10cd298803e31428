/* A block of whole lines from a trace, and their parsed form. Chunks share nothing, so several
 * threads can each parse one. */
#pragma once

#include "trace/read/input.h"
#include "trace/read/parse.h"

struct parsed_line {
    uint32_t number; /* in the chunk, from 1 */
    bool is_event;
    union {
        struct event event;
        struct {
            const char *kind;
            size_t values_at; /* in bytes; see chunk_json */
        };
    };
};

/* Starts zeroed, and can be refilled. */
struct chunk {
    struct text_buffer text;
    bool is_first;
    bool is_last;
    bool read_failed; /* with `error`; it is then the last, and has no lines */
    struct read_error error;

    struct text_buffer parsed; /* of struct parsed_line; blank lines are left out */
    uint32_t line_count;       /* with blank lines, and the faulty one */
    bool faulty;               /* parsing stopped at line `line_count`, for `fault` */
    bool torn;                 /* that line is only the start of one, and ends the file */
    struct parse_error fault;
    struct text_buffer values; /* of struct value, for the lines that are no events */
};

static inline const struct value *chunk_json(const struct chunk *chunk,
                                             const struct parsed_line *line)
{
    return (const void *)(chunk->values.data + line->values_at);
}

/* The unread part of an input. Starts zeroed, apart from `input`; the owner frees `rest.data`. */
struct chunk_source {
    struct input *input;
    struct text_buffer rest; /* the start of a line that the last chunk didn't finish */
    bool started;
};

/* Reads about `bytes`, up to the end of a line. Don't call again after the last chunk. */
void chunk_fill(struct chunk *chunk, struct chunk_source *source, size_t bytes);
void chunk_parse(struct chunk *chunk);
void chunk_clear(struct chunk *chunk);
