/* The part of CPython's C API that the shim calls, for reading objects without running Python code.
 * Callers hold the GIL, and no lock of ours, since a free-threaded build may suspend them in any
 * call. Hooks never take the GIL for this: they use it only where python_has_gil(). */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

typedef struct py_object py_object;
typedef int py_visitor(py_object *object, void *context);

struct python_method { /* PyMethodDef */
    const char *name;
    py_object *(*function)(py_object *self, py_object *argument);
    int flags;
    const char *doc;
};
enum { METH_NOARGS = 4, METH_O = 8 };

/* X(result, name, parameters...). Every CPython whose frames we read has them all. */
#define PYTHON_API(X)                                                               \
    X(const char *, Py_GetVersion, void)                                            \
    X(int, Py_IsInitialized, void)                                                  \
    X(int, Py_AddPendingCall, int (*)(void *), void *)                              \
    X(void, Py_IncRef, py_object *)                                                 \
    X(void, Py_DecRef, py_object *)                                                 \
    X(int, PyGILState_Ensure, void)                                                 \
    X(void, PyGILState_Release, int)                                                \
    X(void *, PyEval_SaveThread, void)                                              \
    X(void, PyEval_RestoreThread, void *)                                           \
    X(void *, PyInterpreterState_Get, void)                                         \
    X(void *, PyInterpreterState_ThreadHead, void *)                                \
    X(void *, PyThreadState_Get, void)                                              \
    X(void *, PyThreadState_Next, void *)                                           \
    X(py_object *, PyErr_Occurred, void)                                            \
    X(void, PyErr_Clear, void)                                                      \
    X(int, PyGC_Disable, void)                                                      \
    X(int, PyGC_Enable, void)                                                       \
    X(int, PyObject_IS_GC, py_object *)                                             \
    X(int, PyObject_GC_IsTracked, py_object *)                                      \
    X(py_object *, PyObject_GetAttrString, py_object *, const char *)               \
    X(py_object *, PyObject_GenericGetAttr, py_object *, py_object *)               \
    X(py_object *, PyObject_GenericGetDict, py_object *, void *)                    \
    X(py_object *, PyObject_CallFunctionObjArgs, py_object *, ...)                  \
    X(py_object *, PyCFunction_NewEx, const struct python_method *, void *, void *) \
    X(py_object *, PyCell_Get, py_object *)                                         \
    X(py_object *, PyImport_GetModuleDict, void)                                    \
    X(py_object *, PyModule_GetDict, py_object *)                                   \
    X(py_object *, PyDict_GetItemString, py_object *, const char *)                 \
    X(py_object *, PyDict_Items, py_object *)                                       \
    X(ssize_t, PyList_Size, py_object *)                                            \
    X(py_object *, PyList_GetItem, py_object *, ssize_t)                            \
    X(ssize_t, PyTuple_Size, py_object *)                                           \
    X(py_object *, PyTuple_GetItem, py_object *, ssize_t)                           \
    X(size_t, PyLong_AsSize_t, py_object *)                                         \
    X(py_object *, PyUnicode_FromString, const char *)                              \
    X(py_object *, PyUnicode_InternFromString, const char *)                        \
    X(const char *, PyUnicode_AsUTF8, py_object *)                                  \
    X(py_object *, PyException_GetCause, py_object *)                               \
    X(py_object *, PyException_GetContext, py_object *)                             \
    X(py_object *, PyException_GetTraceback, py_object *)                           \
    X(int, PyType_IsSubtype, const void *, const void *)                            \
    X(unsigned long, PyType_GetFlags, py_object *)                                  \
    X(void *, PyType_GetSlot, py_object *, int)                                     \
    X(py_object *, PyWeakref_NewRef, py_object *, py_object *)                      \
    X(py_object *, _PyType_Lookup, py_object *, py_object *)

/* From 3.12 and 3.13; NULL before. */
#define PYTHON_NEWER_API(X)                                   \
    X(void, PyUnstable_GC_VisitObjects, py_visitor *, void *) \
    X(int, PyDict_GetItemStringRef, py_object *, const char *, void **)

extern struct python_api {
#define MEMBER(result, name, ...) result (*_Atomic name)(__VA_ARGS__);
    PYTHON_API(MEMBER)
    PYTHON_NEWER_API(MEMBER)
#undef MEMBER
    py_object *_Atomic None, *_Atomic code_type;
    _Atomic bool is_found; /* set last */
} py;

/* The address of one of the interpreter's symbols, or NULL. Uses the dynamic loader. */
void *python_symbol(const char *name);

/* Fills in `py`; false if something is missing. Threads that call it at once store the same
 * values, so none waits for another that may itself be waiting for the dynamic loader. */
bool python_api_find(void);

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
    py.Py_DecRef(object); /* takes NULL */
}
