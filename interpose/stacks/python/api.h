/* The part of CPython's C API that the shim calls, for reading objects without running Python code.
 * The shim never takes the GIL for this: callers are hooks on threads that python_has_gil() finds
 * to hold it. They hold no lock of ours, since a free-threaded build may suspend them in any call.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

/* PyMethodDef, for a function of one argument. */
struct python_method {
    const char *name;
    void *(*function)(void *self, void *argument);
    int flags;
    const char *doc;
};
enum { PYTHON_ONE_ARGUMENT = 8 }; /* METH_O */

/* X(name, result, parameters...). Every CPython whose frames we read has them all. */
#define PYTHON_API(X)                                                          \
    X(Py_IncRef, void, void *)                                                 \
    X(Py_DecRef, void, void *)                                                 \
    X(PyErr_Occurred, void *, void)                                            \
    X(PyErr_Clear, void, void)                                                 \
    X(PyGC_Disable, int, void)                                                 \
    X(PyGC_Enable, int, void)                                                  \
    X(PyCFunction_NewEx, void *, const struct python_method *, void *, void *) \
    X(PyCell_Get, void *, void *)                                              \
    X(PyDict_GetItemString, void *, void *, const char *)                      \
    X(PyDict_Items, void *, void *)                                            \
    X(PyImport_GetModuleDict, void *, void)                                    \
    X(PyList_GetItem, void *, void *, ssize_t)                                 \
    X(PyList_Size, ssize_t, void *)                                            \
    X(PyObject_GenericGetAttr, void *, void *, void *)                         \
    X(PyObject_GenericGetDict, void *, void *, void *)                         \
    X(PyObject_GetAttrString, void *, void *, const char *)                    \
    X(PyTuple_GetItem, void *, void *, ssize_t)                                \
    X(PyType_IsSubtype, int, const void *, const void *)                       \
    X(PyUnicode_AsUTF8, const char *, void *)                                  \
    X(PyUnicode_FromString, void *, const char *)                              \
    X(PyWeakref_NewRef, void *, void *, void *)

struct python_api {
#define MEMBER(name, result, ...) result (*name)(__VA_ARGS__);
    PYTHON_API(MEMBER)
    MEMBER(PyDict_GetItemStringRef, int, void *, const char *, void **) /* from 3.13 */
#undef MEMBER
};

/* Set when the interpreter is attached; see frames.h. */
extern struct python_api python_api;

void python_api_note(struct python_api *api, const char *name, uintptr_t address);

/* Brackets a use of the API. False, with nothing to end, if the thread doesn't hold the GIL, an
 * exception is being raised, or the interpreter lacks a function. In between, no garbage collection
 * starts, so no finalizer runs. Ending clears the errors that the calls have set. */
struct python_use {
    bool collects;
};
bool python_begin(struct python_use *use);
void python_end(const struct python_use *use);

/* These take NULL for an object, and give NULL for whatever is missing or of another type. Objects
 * are new references. */
void *python_item(void *dict, const char *key);
void *python_field(void *object, const char *name);     /* from its __dict__ */
void *python_attribute(void *object, const char *name); /* slots too, but not __getattr__ */
const char *python_text(void *string);                  /* lives as long as the string */

/* A dict's items when the loop began, so other threads may change it meanwhile. */
struct python_items {
    void *list; /* the caller releases it */
    ssize_t count;
};
struct python_items python_items_of(void *dict);
const char *python_key_at(struct python_items items, ssize_t index);
void *python_value_at(struct python_items items, ssize_t index); /* borrowed */

static inline void python_release(void *object)
{
    python_api.Py_DecRef(object); /* takes NULL */
}
