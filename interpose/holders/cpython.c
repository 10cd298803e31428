#include "interpose/holders/cpython.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "trace/text.h"

struct python_layout py_layout;

static struct text_buffer kept; /* of py_object pointers */

/* The layout is written once, since the hooks in torch_calls.c may be reading it. */
bool cpython_find(void)
{
    static atomic_bool is_found;
    struct python_layout layout;
    if (!is_found && python_api_find() && !python_symbol("PyModule_Create2TraceRefs") &&
        python_layout_find(py.Py_GetVersion(), python_symbol("_PyRuntime"), &layout)) {
        py_layout = layout;
        is_found = true;
    }
    return is_found;
}

py_object *py_keep(py_object *reference)
{
    if (!reference) {
        py.PyErr_Clear();
    } else if (text_reserve(&kept, sizeof(void *))) {
        text_append(&kept, (const char *)&reference, sizeof(void *));
        return reference;
    } else {
        py.Py_DecRef(reference);
    }
    return NULL;
}

void py_release_kept(void)
{
    struct text_buffer all = kept;
    kept = (struct text_buffer){0};
    while (all.size) {
        all.size -= sizeof(void *);
        py.Py_DecRef(PY_FIELD(py_object *, all.data, all.size));
    }
    free(all.data);
}

static py_object *keep_borrowed(py_object *object)
{
    py.Py_IncRef(object);
    return py_keep(object);
}

const char *py_type_name(py_object *object)
{
    return object ? PY_FIELD(char *, py_type(object), py_layout.type_name) : "";
}

bool py_has_flag(py_object *object, unsigned long flag)
{
    return object && py.PyType_GetFlags(py_type(object)) & flag;
}

bool py_is(py_object *object, const char *builtin_type)
{
    return !py_has_flag(object, TPFLAGS_HEAPTYPE) &&
           strcmp(py_type_name(object), builtin_type) == 0;
}

bool py_is_free_threaded(void)
{
    enum { OBJECT_TYPE_WITH_GIL = 8 };
    return py_layout.object_type != OBJECT_TYPE_WITH_GIL;
}

/* An object that the collector doesn't track refers to none that it does. But a free-threaded 3.13
 * makes modules, classes and functions immortal, and stops tracking them. */
bool py_is_container(py_object *object)
{
    enum { OB_REF_LOCAL = 12 };
    return py.PyObject_GC_IsTracked(object) ||
           (py_is_free_threaded() && PY_FIELD(uint32_t, object, OB_REF_LOCAL) == UINT32_MAX &&
            py.PyObject_IS_GC(object));
}

py_object *py_dict_get(py_object *dict, const char *key)
{
    return py_has_flag(dict, TPFLAGS_DICT) ? keep_borrowed(py.PyDict_GetItemString(dict, key))
                                           : NULL;
}

py_object *py_module_dict(const char *name)
{
    py_object *module = py_dict_get(py.PyImport_GetModuleDict(), name);
    return module ? keep_borrowed(py.PyModule_GetDict(module)) : NULL;
}

py_object *py_global(const char *module, const char *name)
{
    return py_dict_get(py_module_dict(module), name);
}

py_object *py_builtin(const char *module, const char *name)
{
    py_object *function = py_global(module, name);
    return py_is(function, "builtin_function_or_method") ? function : NULL;
}

py_object *py_attribute(py_object *object, const char *name)
{
    return object ? py_keep(py.PyObject_GetAttrString(object, name)) : NULL;
}

py_object *py_call(py_object *function, py_object *argument)
{
    return function ? py_keep(py.PyObject_CallFunctionObjArgs(function, argument, NULL)) : NULL;
}

size_t py_call_for_size(py_object *function, py_object *argument)
{
    py_object *number = function ? py.PyObject_CallFunctionObjArgs(function, argument, NULL) : NULL;
    size_t size = number ? py.PyLong_AsSize_t(number) : 0;
    py.Py_DecRef(number);
    py.PyErr_Clear();
    return size == (size_t)-1 ? 0 : size;
}

const struct py_getset *py_find_getset(py_object *type, const char *name)
{
    for (; type; type = py.PyType_GetSlot(type, TP_BASE))
        for (const struct py_getset *each = py.PyType_GetSlot(type, TP_GETSET); each && each->name;
             each++)
            if (each->get && strcmp(each->name, name) == 0)
                return each;
    return NULL;
}

py_object *py_get(py_object *object, const struct py_getset *getset)
{
    return object && getset ? py_keep(getset->get(object, getset->closure)) : NULL;
}

py_object *py_tuple_item(py_object *tuple, size_t index)
{
    return py_has_flag(tuple, TPFLAGS_TUPLE) && (ssize_t)index < py.PyTuple_Size(tuple)
               ? py.PyTuple_GetItem(tuple, (ssize_t)index)
               : NULL;
}

const char *py_text(py_object *string)
{
    const char *text = py_has_flag(string, TPFLAGS_UNICODE) ? py.PyUnicode_AsUTF8(string) : NULL;
    py.PyErr_Clear();
    return text ? text : "";
}

struct py_items py_items_of(py_object *dict)
{
    return (struct py_items){
        .list = py_has_flag(dict, TPFLAGS_DICT) ? py_keep(py.PyDict_Items(dict)) : NULL};
}

bool py_next_item(struct py_items *items)
{
    py_object *pair = items->list ? py.PyList_GetItem(items->list, items->next++) : NULL;
    py.PyErr_Clear();
    items->key = py_tuple_item(pair, 0);
    items->value = py_tuple_item(pair, 1);
    return pair;
}

bool py_runs_without_gil(void)
{
    return py_is_free_threaded() && !py_call_for_size(py_builtin("sys", "_is_gil_enabled"), NULL);
}

struct stopped_call {
    void (*run)(void *);
    void *context;
};

static int run_once(py_object *object, void *context)
{
    (void)object;
    struct stopped_call *call = context;
    if (call->run)
        call->run(call->context);
    call->run = NULL;
    return 0;
}

/* PyUnstable_GC_VisitObjects is the one public function that stops the world around a callback. */
void py_with_threads_stopped(void (*run)(void *), void *context)
{
    if (py_runs_without_gil())
        py.PyUnstable_GC_VisitObjects(run_once, &(struct stopped_call){run, context});
    else
        run(context);
}

void py_visit_all_objects(py_visitor *visit, void *context)
{
    if (py.PyUnstable_GC_VisitObjects) {
        py.PyUnstable_GC_VisitObjects(visit, context);
        return;
    }
    py_object *get_objects = py_builtin("gc", "get_objects"), *object;
    py_object *all = get_objects ? py.PyObject_CallFunctionObjArgs(get_objects, NULL) : NULL;
    for (ssize_t i = 0; all && (object = py.PyList_GetItem(all, i)) && visit(object, context);)
        i++;
    py.PyErr_Clear();
    py.Py_DecRef(all);
}

void py_visit_referents(py_object *object, py_visitor *visit, void *context)
{
    int (*traverse)(py_object *, py_visitor *, void *) =
        (__typeof__(traverse))py.PyType_GetSlot(py_type(object), TP_TRAVERSE);
    if (traverse && py_is_container(object))
        traverse(object, visit, context);
}

/* The references are leaked, since fork may have caught the list half updated. */
void cpython_atfork_child(void)
{
    kept = (struct text_buffer){0};
}
