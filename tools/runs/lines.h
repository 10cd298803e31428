/* Turns stacks into the source lines by which every command groups memory.
 *
 * A line is made once and lives as long as the command, so two are the same line if and only if
 * they are the same pointer, across processes and runs too. Any thread may call. */
#pragma once

#include "tools/runs/reading.h"

struct line {
    const char *name;     /* to show: "train.py:42 in step", "libfoo.so+0x1a2b", "(no stack)" */
    const char *file;     /* relative to the process's folder if beneath it; "" if unknown */
    const char *function; /* "" if unknown */
    uint32_t number;      /* 0 if unknown */
    bool is_python;
    const char *path;      /* where to open `file`; "" if unknown */
    int64_t traced_unix_s; /* when the trace that first named it was last written */
};

/* The user's own line in a stack, Python before native; failing that, the nearest thing to it.
 * Under --library-lines, the line in a library if there is one. Never NULL, and quick after the
 * first call for a stack. */
const struct line *line_of(struct reading *reading, uint32_t stack);

/* Call after the last item, to name lines by what the whole trace shows. From then on line_of
 * passes over a thin allocation wrapper that has most of the memory, and split_line_of splits the
 * calls into libraries that have much of it. Not for comparing two runs, which may choose
 * differently. */
void lines_choose(struct reading *reading);

/* As line_of; but if that line is split, the line in the library that it called. */
const struct line *split_line_of(struct reading *reading, uint32_t stack);

typedef const struct line *line_fn(struct reading *reading, uint32_t stack);

/* For lines_choose. */
enum line_role { LINE_PLAIN, LINE_WRAPPER, LINE_SPLIT };
enum line_role line_role(const struct reading *reading, const struct line *line);

/* The user's line that is `levels` calls out from line_of; NULL if there is none. */
const struct line *caller_of_line(const struct reading *reading, uint32_t stack, unsigned levels);

/* The innermost line that it called in a package other than a framework; NULL if there is none. */
const struct line *line_in_library(const struct reading *reading, uint32_t stack);

/* A scope as a pseudo-line, named as in "train/forward", so that it can be ranked as one. */
const struct line *line_of_scope(const struct reading *reading, uint32_t scope);

/* The same for any other group. */
const struct line *line_named(const struct reading *reading, const char *name);

/* The same for the autograd node, such as "MulBackward0"; NULL outside the backward pass. */
const struct line *line_of_node(const struct reading *reading, uint32_t stack);

typedef ARRAY_OF(const struct line *) line_list;

/* Every frame, innermost first: the native ones, inlined calls too, then Python's. Native frames
 * beneath Python's are left out unless `native`, and the interpreter's own always. The caller frees
 * the items. */
line_list frames_of(struct reading *reading, uint32_t stack, bool native);

struct line_amount {
    const struct line *line;
    uint64_t bytes;
    uint64_t count;
    uint32_t stack;   /* this and the owner are those of the largest entry that went into it */
    uint8_t owner;    /* OWNERS for a group that has no one owner */
    const char *what; /* a static title that keeps a line's kinds of memory apart; or NULL */
};

typedef ARRAY_OF(struct line_amount) line_amounts;

/* Adds up the entries of each line, then sorts by bytes, largest first, and by name. */
void line_amounts_rank(line_amounts *amounts);

/* What each line, or group under --by, had in use when `level` was at its peak, ranked. The caller
 * frees the items. */
line_amounts lines_at_peak(struct reading *reading, const struct account *account,
                           enum level level);

/* The same by split_line_of. */
line_amounts parts_at_peak(struct reading *reading, const struct account *account,
                           enum level level);

/* The same for each scope; empty if nothing was in one. */
line_amounts scopes_at_peak(struct reading *reading, const struct account *account,
                            enum level level);

/* The same for each line in a library, of what was allocated through one. */
line_amounts library_lines_at_peak(struct reading *reading, const struct account *account,
                                   enum level level);

/* The same for each autograd node, of what the backward pass made. */
line_amounts nodes_at_peak(struct reading *reading, const struct account *account,
                           enum level level);
