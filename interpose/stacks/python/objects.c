/* Reads Python objects through the functions that api.c has found. */
#include "interpose/stacks/python/api.h"
#include "interpose/stacks/python/frames.h"

/* Until 3.11 any allocation may start a collection. Later ones collect only between instructions,
 * and in a free-threaded build the switch would race with the program's own gc.disable(). */
bool python_begin(struct python_use *use)
{
    if (!py.is_found || !python_has_gil() || py.PyErr_Occurred())
        return false;
    use->collects = !py.PyDict_GetItemStringRef && py.PyGC_Disable();
    return true;
}

void python_end(const struct python_use *use)
{
    py.PyErr_Clear();
    if (use->collects)
        py.PyGC_Enable();
}

/* No call of the API may start while an error is set. */
static void *or_clear(void *result)
{
    if (!result)
        py.PyErr_Clear();
    return result;
}

void *python_item(void *dict, const char *key)
{
    void *value = NULL;
    if (dict && py.PyDict_GetItemStringRef)
        py.PyDict_GetItemStringRef(dict, key, &value);
    else if (dict)
        py.Py_IncRef(value = py.PyDict_GetItemString(dict, key));
    return or_clear(value);
}

void *python_field(void *object, const char *name)
{
    void *dict = object ? or_clear(py.PyObject_GenericGetDict(object, NULL)) : NULL;
    void *value = python_item(dict, name);
    python_release(dict);
    return value;
}

void *python_attribute(void *object, const char *name)
{
    void *key = object ? py.PyUnicode_FromString(name) : NULL;
    void *value = or_clear(key ? py.PyObject_GenericGetAttr(object, key) : NULL);
    python_release(key);
    return value;
}

const char *python_text(void *string)
{
    return string ? or_clear((void *)py.PyUnicode_AsUTF8(string)) : NULL;
}

struct python_items python_items_of(void *dict)
{
    void *list = dict ? or_clear(py.PyDict_Items(dict)) : NULL;
    return (struct python_items){list, list ? py.PyList_Size(list) : 0};
}

const char *python_key_at(struct python_items items, ssize_t index)
{
    return python_text(py.PyTuple_GetItem(py.PyList_GetItem(items.list, index), 0));
}

void *python_value_at(struct python_items items, ssize_t index)
{
    return py.PyTuple_GetItem(py.PyList_GetItem(items.list, index), 1);
}
