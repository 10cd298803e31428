/* Reads the calling thread's Python frames, in the versions that layout.h knows; any other
 * gets a notice and no frames. The GIL is neither needed nor taken: only this thread changes its
 * own frames, and they keep their code objects alive. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "trace/catalog.h"

/* The interpreter's functions that we call, none of which needs the GIL. Starts zeroed. */
struct python_functions {
    const char *(*version)(void);
    void *(*this_thread)(void);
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
