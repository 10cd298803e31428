/* Reads the calling thread's Python frames, in the versions that layout.h knows; any other
 * gets a notice and no frames. The GIL is neither needed nor taken: only this thread changes its
 * own frames, and they keep their code objects alive. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "trace/catalog.h"

/* The interpreter's functions that we call without the GIL. Starts zeroed. */
struct python_functions {
    const char *(*version)(void);
    void *(*this_thread)(void);
    void *(*running_thread)(void); /* the one with the GIL, or from 3.12 this one if it has it */
    int (*is_finalizing)(void);
    int (*line_at)(const void *code, int byte_offset);
    int (*location_at)(const void *code, int byte_offset, int *line, int *column, int *last_line,
                       int *last_column); /* from 3.11 */
    bool traces_references; /* a Py_TRACE_REFS build before 3.13, whose objects are longer */
};

/* Call with each function of an image, then attach with its _PyRuntime or NULL, all under the
 * stacks lock. Attaching tells whether the image is CPython, of whatever version. */
void python_note_function(struct python_functions *functions, const char *name, uintptr_t address);
bool python_attach(const struct python_functions *functions, const void *runtime);
void python_detach(void);

/* Equal for equal stacks while the interpreter stays loaded; 0 if there are no frames. */
uint64_t python_stack_hash(void);

struct python_place {
    char file[CATALOG_MAX_TEXT];
    char function[CATALOG_MAX_TEXT];
    uint32_t line;
};

/* Describes the frames one by one, innermost first, until it returns false. Start with
 * *cursor = python_first_frame(). Call with the stacks lock held. */
const void *python_first_frame(void);
bool python_next_place(const void **cursor, struct python_place *place);

/* The rest needs no lock. It is for finding the objects whose methods the thread is in. */

bool python_has_gil(void);

struct python_call {
    const void *frame, *code;
};

/* Steps through the frames as python_next_place does. */
bool python_next_call(const void **cursor, struct python_call *call);

/* Whether the code is of a function or method of that name, which is ASCII. */
bool python_is_named(const void *code, const char *name);

/* What the frame's first parameter is now, which the frame keeps alive; or NULL. If an inner
 * function uses it, this is its cell, or before 3.11 NULL. */
void *python_first_argument(struct python_call call);

/* The same, of the next frame that runs either code and has one. */
const void *python_next_self(const void **cursor, const void *code, const void *other_code);

/* Of an object that the caller keeps alive, with the GIL. */
const void *python_type_of(const void *object);
const char *python_type_name(const void *object);
