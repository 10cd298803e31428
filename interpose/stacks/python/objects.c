/* Reads Python objects through the functions that api.c has found. */
#include "interpose/stacks/python/api.h"
#include "interpose/stacks/python/frames.h"

/* Until 3.11 any allocation may start a collection. Later ones collect only between instructions,
 * and in a free-threaded build the switch would race with the program's own gc.disable(). */
bool python_begin(struct python_use *use)
{
#define IS_THERE(name, ...) python_api.name &&
    if (!(PYTHON_API(IS_THERE) python_has_gil()) || python_api.PyErr_Occurred())
        return false;
    use->collects = !python_api.PyDict_GetItemStringRef && python_api.PyGC_Disable();
    return true;
}

void python_end(const struct python_use *use)
{
    python_api.PyErr_Clear();
    if (use->collects)
        python_api.PyGC_Enable();
}

/* No call of the API may start while an error is set. */
static void *or_clear(void *result)
{
    if (!result)
        python_api.PyErr_Clear();
    return result;
}

void *python_item(void *dict, const char *key)
{
    void *value = NULL;
    if (dict && python_api.PyDict_GetItemStringRef)
        python_api.PyDict_GetItemStringRef(dict, key, &value);
    else if (dict)
        python_api.Py_IncRef(value = python_api.PyDict_GetItemString(dict, key));
    return or_clear(value);
}

void *python_field(void *object, const char *name)
{
    void *dict = object ? or_clear(python_api.PyObject_GenericGetDict(object, NULL)) : NULL;
    void *value = python_item(dict, name);
    python_release(dict);
    return value;
}

void *python_attribute(void *object, const char *name)
{
    void *key = object ? python_api.PyUnicode_FromString(name) : NULL;
    void *value = or_clear(key ? python_api.PyObject_GenericGetAttr(object, key) : NULL);
    python_release(key);
    return value;
}

const char *python_text(void *string)
{
    return string ? or_clear((void *)python_api.PyUnicode_AsUTF8(string)) : NULL;
}

struct python_items python_items_of(void *dict)
{
    void *list = dict ? or_clear(python_api.PyDict_Items(dict)) : NULL;
    return (struct python_items){list, list ? python_api.PyList_Size(list) : 0};
}

const char *python_key_at(struct python_items items, ssize_t index)
{
    return python_text(python_api.PyTuple_GetItem(python_api.PyList_GetItem(items.list, index), 0));
}

void *python_value_at(struct python_items items, ssize_t index)
{
    return python_api.PyTuple_GetItem(python_api.PyList_GetItem(items.list, index), 1);
}
