/* Where an interpreter keeps the fields that frames.c reads: from a table for CPython 3.10 to 3.12,
 * and from the interpreter's own _Py_DebugOffsets for 3.13 to 3.15. Any thread may call. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PYTHON_VERSIONS "CPython 3.10 to 3.15"

enum { ABSENT = -1 };

/* Byte offsets of fields, or ABSENT. */
struct python_layout {
    struct {
        int frame;  /* in PyThreadState: the current frame or, if there is one, the _PyCFrame */
        int cframe; /* the current frame, within that */
    } thread;
    struct {
        int previous, code, position, owner;
        int bytecode_index; /* free-threaded, from 3.14: which of `bytecode_copies` it runs */
        int locals;         /* the array of its variables */
    } frame;
    struct {
        int file, name, first_line, first_traceable, instructions;
        int bytecode_copies; /* co_tlbc, with a copy for each thread */
        int argument_count;
    } code;
    struct {
        int length, state;
        int ascii, wide; /* where the characters start */
        int kind_shift;  /* of the bit fields kind:3, compact:1 and ascii:1, within `state` */
    } text;
    int object_type, type_name;
};

/* `version` is what Py_GetVersion returns, and `runtime` is _PyRuntime or NULL. False if we can't
 * read this interpreter. */
bool python_layout_find(const char *version, const uint64_t *runtime, struct python_layout *layout);

enum {
    FIRST_INTERNAL_OWNER = 3,  /* frames that the interpreter pushes for itself */
    PYTHON_REFERENCE_TAGS = 3, /* from 3.14 a frame keeps flags in the low bits of its pointers */
};

#define PY_FIELD(type, object, offset) (*(type const *)((const char *)(object) + (offset)))

/* NULL for a frame that runs no code of the user's. */
static inline const void *python_frame_code(const struct python_layout *layout, const void *frame)
{
    if (layout->frame.owner != ABSENT &&
        PY_FIELD(uint8_t, frame, layout->frame.owner) >= FIRST_INTERNAL_OWNER)
        return NULL;
    return (const void *)(PY_FIELD(uintptr_t, frame, layout->frame.code) &
                          ~(uintptr_t)PYTHON_REFERENCE_TAGS);
}
