/* Helpers over CPython's C API that run no bytecode. So the interpreter
 * can't switch threads, run a signal handler or reach the program's code while they are in use.
 *
 * But for cpython_find, the caller holds the GIL, and only one thread at a time may call. A helper
 * takes NULL for any object, and returns NULL in place of raising an exception. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

#include "interpose/stacks/python/api.h"
#include "interpose/stacks/python/layout.h"

struct py_member { /* PyMemberDef */
    const char *name;
    int type;
    ssize_t offset;
    int flags;
    const char *doc;
};

struct py_getset { /* PyGetSetDef */
    const char *name;
    py_object *(*get)(py_object *self, void *closure);
    void *set;
    const char *doc;
    void *closure;
};

/* Numbers of the stable ABI. */
enum { MEMBER_OBJECT = 6, MEMBER_OBJECT_EX = 16 };
enum py_slot { TP_BASE = 48, TP_DESCR_GET = 54, TP_TRAVERSE = 71, TP_MEMBERS, TP_GETSET };
#define TPFLAGS_HEAPTYPE (1UL << 9)
#define TPFLAGS_TUPLE (1UL << 26)
#define TPFLAGS_UNICODE (1UL << 28)
#define TPFLAGS_DICT (1UL << 29)
#define TPFLAGS_EXCEPTION (1UL << 30)
#define TPFLAGS_TYPE (1UL << 31)

extern struct python_layout py_layout;

/* Fills in `py` and `py_layout`; false unless the process has a CPython that we know. Uses the
 * dynamic loader. */
bool cpython_find(void);

#define PY_OBJECT_BYTES (py_layout.object_type + sizeof(void *))

/* Takes over a new reference until py_release_kept. The helpers' own results are kept that way. */
py_object *py_keep(py_object *reference);

/* Destroying a tensor releases the GIL, so other threads may run during this. */
void py_release_kept(void);

static inline py_object *py_type(py_object *object)
{
    return PY_FIELD(py_object *, object, py_layout.object_type);
}

const char *py_type_name(py_object *object);
bool py_has_flag(py_object *object, unsigned long flag); /* its type has */
bool py_is(py_object *object, const char *builtin_type); /* exactly that type */

/* Whether it may be a tensor or lead to one. */
bool py_is_container(py_object *object);

py_object *py_dict_get(py_object *dict, const char *key);
py_object *py_module_dict(const char *name); /* if it has been imported */
py_object *py_global(const char *module, const char *name);

/* NULL if the program has replaced it with Python code. */
py_object *py_builtin(const char *module, const char *name);

/* Only for objects of types that are written in C. */
py_object *py_attribute(py_object *object, const char *name);
py_object *py_call(py_object *function, py_object *argument);      /* NULL for no argument */
size_t py_call_for_size(py_object *function, py_object *argument); /* 0 if it fails */

/* A property that `type` or a base defines in C, whatever a subclass has put in its place. */
const struct py_getset *py_find_getset(py_object *type, const char *name);
py_object *py_get(py_object *object, const struct py_getset *getset);

py_object *py_tuple_item(py_object *tuple, size_t index); /* NULL past the end */
const char *py_text(py_object *string);                   /* "" for anything else */

/* Iterates over a copy of a dict's items. */
struct py_items {
    py_object *list, *key, *value;
    ssize_t next;
};

struct py_items py_items_of(py_object *dict);
bool py_next_item(struct py_items *items);

/* Whether CPython was built with Py_GIL_DISABLED, even if the GIL is now on. */
bool py_is_free_threaded(void);

/* Whether other threads run meanwhile, as in a free-threaded build. */
bool py_runs_without_gil(void);

/* Calls `run` while no other thread changes any object. It may take no lock of the interpreter's,
 * and so may not allocate objects. */
void py_with_threads_stopped(void (*run)(void *), void *context);

/* Visits the objects that the collector tracks, on the same terms, while `visit` returns 1. */
void py_visit_all_objects(py_visitor *visit, void *context);

/* Visits what `object` refers to, as the collector does, while `visit` returns 0. Call with the
 * threads stopped. */
void py_visit_referents(py_object *object, py_visitor *visit, void *context);

void cpython_atfork_child(void);
