#include "interpose/stacks/python/api.h"

#include <dlfcn.h>

#include "interpose/cuda/driver/next.h"

struct python_api py;

/* Extension modules find the interpreter in the global scope too, however it was loaded. */
void *python_symbol(const char *name)
{
    void *address = lookup_next(RTLD_DEFAULT, name);
    if (!address)
        dlerror();
    return address;
}

bool python_api_find(void)
{
    if (py.is_found)
        return true;
    bool found = true;
#define FIND(result, name, ...) py.name = (result(*)(__VA_ARGS__))python_symbol(#name);
#define NEED(result, name, ...)         \
    if (found) {                        \
        FIND(result, name, __VA_ARGS__) \
        found = py.name != NULL;        \
    }
    PYTHON_API(NEED)
    if (!found)
        return false;
    PYTHON_NEWER_API(FIND)
    py.None = python_symbol("_Py_NoneStruct");
    py.code_type = python_symbol("PyCode_Type");
    py.is_found = py.None != NULL && py.code_type != NULL;
    return py.is_found;
}
