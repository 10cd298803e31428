#include "interpose/holders/frames.h"

#include <stdlib.h>

#include "base/macros.h"

/* Where a code object's tuples of names are, before its co_filename. 3.10 has three: co_varnames,
 * co_cellvars and co_freevars. Later versions have co_localsplusnames. */
static const int old_name_tuples[] = {32, 16, 24}, name_tuples[] = {16};

/* 3.10's frame object has the variables itself. Later it points to a _PyInterpreterFrame. */
static bool frames_are_objects(void)
{
    return py_layout.frame.owner == ABSENT;
}

py_object *code_file(py_object *code)
{
    return PY_FIELD(py_object *, code, py_layout.code.file);
}

py_object *code_name(py_object *code)
{
    return PY_FIELD(py_object *, code, py_layout.code.name);
}

/* NULL past the last. */
static py_object *variable_name(py_object *code, size_t index)
{
    const int *distances = frames_are_objects() ? old_name_tuples : name_tuples;
    size_t count = frames_are_objects() ? COUNT_OF(old_name_tuples) : COUNT_OF(name_tuples);
    for (size_t i = 0; i < count; i++) {
        py_object *names = PY_FIELD(py_object *, code, py_layout.code.file - distances[i]);
        if (index < (size_t)py.PyTuple_Size(names))
            return py_tuple_item(names, index);
        index -= py.PyTuple_Size(names);
    }
    return NULL;
}

/* NULL if it is unbound. */
static py_object *variable_value(const void *frame, size_t index)
{
    uintptr_t reference =
        PY_FIELD(uintptr_t, frame, py_layout.frame.locals + index * sizeof(void *));
    bool is_integer = (reference & PYTHON_REFERENCE_TAGS) == PYTHON_REFERENCE_TAGS;
    return is_integer ? NULL : (py_object *)(reference & ~(uintptr_t)PYTHON_REFERENCE_TAGS);
}

static py_object *code_of(const void *frame)
{
    py_object *code = (py_object *)python_frame_code(&py_layout, frame);
    return code && py_type(code) == py.code_type ? code : NULL;
}

/* `frame` or the first of its callers that runs code; NULL if none does. */
static const void *skip_to_code(const void *frame)
{
    while (frame && !code_of(frame))
        frame = PY_FIELD(void *, frame, py_layout.frame.previous);
    return frame;
}

static const void *innermost_frame(const void *thread)
{
    const void *frame = PY_FIELD(void *, thread, py_layout.thread.frame);
    if (frame && py_layout.thread.cframe != ABSENT)
        frame = PY_FIELD(void *, frame, py_layout.thread.cframe);
    return skip_to_code(frame);
}

bool frames_run_on_this_thread(void)
{
    return innermost_frame(py.PyThreadState_Get()) != NULL;
}

/* In each thread the innermost comes first. Call with the threads stopped. */
static struct text_buffer list_frames(void)
{
    struct text_buffer frames = {0};
    for (void *thread = py.PyInterpreterState_ThreadHead(py.PyInterpreterState_Get()); thread;
         thread = py.PyThreadState_Next(thread))
        for (const void *frame = innermost_frame(thread); frame;
             frame = skip_to_code(PY_FIELD(void *, frame, py_layout.frame.previous)))
            text_append(&frames, (const char *)&frame, sizeof frame);
    return frames;
}

/* The main thread is the last in the interpreter's list, so it comes first here. */
static void add_frames(void *context)
{
    struct object_walk *walk = context;
    struct text_buffer frames = list_frames();
    walk->stopped |= frames.failed;
    for (size_t end = frames.size; end && walk_has_time(walk); end -= sizeof(void *)) {
        const void *frame = PY_FIELD(void *, frames.data, end - sizeof(void *));
        py_object *code = code_of(frame), *name;
        walk_note_code(walk, code);
        uint32_t root = walk_add(walk, (struct node){code, NULL, NO_NODE, ROOT_FRAME});
        for (size_t i = 0; root != NO_NODE && (name = variable_name(code, i)); i++) {
            py_object *value = variable_value(frame, i);
            if (value && py_is_container(value))
                walk_add(walk, (struct node){value, name, root, EDGE_LOCAL});
        }
    }
    free(frames.data);
}

void frames_add_running(struct object_walk *walk)
{
    py_with_threads_stopped(add_frames, walk);
}

struct variable_query {
    py_object *frame, *value, *name;
};

/* A frame that has ended may still have the addresses of freed objects, so they are only compared.
 */
static void find_variable(void *context)
{
    struct variable_query *query = context;
    const void *frame = frames_are_objects()
                            ? query->frame
                            : PY_FIELD(void *, query->frame, PY_OBJECT_BYTES + sizeof(void *));
    py_object *code = code_of(frame);
    for (size_t i = 0; code && (query->name = variable_name(code, i)); i++)
        if (variable_value(frame, i) == query->value)
            return;
}

py_object *frame_variable_name(py_object *frame, py_object *value)
{
    struct variable_query query = {frame, value, NULL};
    if (py_is(frame, "frame"))
        py_with_threads_stopped(find_variable, &query);
    return query.name;
}

py_object *closure_variable_name(py_object *function, size_t index)
{
    return py_tuple_item(py_attribute(py_attribute(function, "__code__"), "co_freevars"), index);
}
