/* Every array comes from a Python call of a pool's `malloc`, and goes back when its PooledMemory is
 * destroyed. So the hooks replace the C functions in two methods' PyMethodDef, and one type's
 * tp_dealloc. They run with the GIL, and read CuPy's objects only through attributes. (CuPy's own
 * MemoryHook is per thread, and costs two Python calls for each allocation and each free.)
 *
 * CPython looks up PyInit_NAME for each extension module. CuPy imports dozens more after the one
 * with the pools, and before it can allocate, so the hooks go in at one of those look-ups. */
#include "interpose/frameworks/arrays/cupy.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "interpose/frameworks/abi/cupy.h"
#include "interpose/frameworks/arrays/arrays.h"
#include "interpose/stacks/python/api.h"

enum {
    PY_TP_DEALLOC = 52, /* for PyType_GetSlot */
    PY_TP_FINALIZE = 80,
    /* A method's PyMethodDef is within these words of a CyFunction or a method descriptor, and
     * tp_dealloc within those of a type, whatever the size of an object's header. */
    METHOD_WORDS = 9,
    TYPE_WORDS = 10,
};

/* Takes the arguments of any of CPython's calling conventions. */
typedef py_object *any_method(py_object *self, void *, void *, void *, void *);
#define METHOD_PARAMETERS py_object *self, void *second, void *third, void *fourth, void *fifth
#define METHOD_ARGUMENTS self, second, third, fourth, fifth

/* Written once, before a hook can run. */
static struct {
    any_method *pool_malloc, *device_pool_malloc, *free;
    void (*dealloc)(py_object *memory);
    py_object *out_of_memory;                   /* the exception's class */
    py_object *mem, *ptr, *size, *pool, *_size; /* attributes' names */
    int (*has_gil)(void);
    int (*error_matches)(py_object *type);
    void (*fetch_error)(py_object **type, py_object **value, py_object **traceback);
    void (*restore_error)(py_object *type, py_object *value, py_object *traceback);
} theirs;

/* The module's file, from when it is loaded until the hooks are in or ruled out. */
static struct link_map *_Atomic pending;

/* 0 if it is missing or no such number. */
static uint64_t number_at(py_object *object, py_object *name)
{
    py_object *value = object ? py.PyObject_GenericGetAttr(object, name) : NULL;
    size_t number = value ? py.PyLong_AsSize_t(value) : SIZE_MAX;
    python_release(value);
    if (number != SIZE_MAX)
        return number;
    py.PyErr_Clear();
    return 0;
}

/* An empty array has a null pointer and no PooledMemory. */
static void record_alloc(struct array_request request, py_object *pointer)
{
    uint64_t addr = number_at(pointer, theirs.ptr);
    if (!addr)
        return;
    py_object *memory = py.PyObject_GenericGetAttr(pointer, theirs.mem);
    py_object *pool = memory ? py.PyObject_GenericGetAttr(memory, theirs.pool) : NULL;
    if (!pool)
        py.PyErr_Clear();
    if (!pool || !arrays_record_alloc(
                     request, (struct array){pool, memory, addr, number_at(memory, theirs.size)}))
        arrays_report_missed(OWNER_CUPY);
    python_release(pool);
    python_release(memory);
}

static void record_failure(struct array_request request)
{
    py_object *type, *error, *traceback;
    theirs.fetch_error(&type, &error, &traceback);
    arrays_record_failure(request, NULL, number_at(error, theirs._size));
    theirs.restore_error(type, error, traceback);
}

ALWAYS_INLINE py_object *traced_malloc(any_method *method, METHOD_PARAMETERS)
{
    struct array_request outer = arrays_begin(OWNER_CUPY);
    py_object *pointer = method(METHOD_ARGUMENTS);
    struct array_request request = arrays_end(outer);
    if (pointer)
        record_alloc(request, pointer);
    else if (theirs.error_matches(theirs.out_of_memory))
        record_failure(request);
    return pointer;
}

static py_object *pool_malloc(METHOD_PARAMETERS)
{
    return traced_malloc(theirs.pool_malloc, METHOD_ARGUMENTS);
}

static py_object *device_pool_malloc(METHOD_PARAMETERS)
{
    return traced_malloc(theirs.device_pool_malloc, METHOD_ARGUMENTS);
}

static py_object *memory_free(METHOD_PARAMETERS)
{
    arrays_record_early_free(self);
    return theirs.free(METHOD_ARGUMENTS);
}

static void memory_dealloc(py_object *memory)
{
    arrays_record_free(OWNER_CUPY, NULL, memory);
    theirs.dealloc(memory);
}

/* Whether the address is in the module's file. */
static bool is_within(const struct link_map *file, const void *address)
{
    Dl_info info;
    struct link_map *found = NULL;
    return dladdr1(address, &info, (void **)&found, RTLD_DL_LINKMAP) && found == file;
}

/* Where the C function of the class's method is kept, or NULL. */
static any_method **method_slot(const struct link_map *file, py_object *module, const char *class,
                                const char *name)
{
    py_object *type = python_field(module, class), *method = python_attribute(type, name);
    py_object *method_type = python_attribute(method, "__class__");
    py_object *bytes = python_attribute(method_type, "__basicsize__");
    size_t words = bytes ? py.PyLong_AsSize_t(bytes) / sizeof(void *) : 0;
    any_method **slot = NULL;
    for (size_t i = 0; !slot && i < words && i < METHOD_WORDS; i++) {
        struct python_method *definition = ((struct python_method **)method)[i];
        if (is_within(file, definition) && is_within(file, definition->name) &&
            strcmp(definition->name, name) == 0 && is_within(file, (void *)definition->function))
            slot = (any_method **)&definition->function;
    }
    python_release(bytes);
    python_release(method_type);
    python_release(method);
    python_release(type);
    return slot;
}

/* NULL if the type has a finalizer, which Cython runs only while tp_dealloc is its own. */
static void **dealloc_slot(const struct link_map *file, py_object *type)
{
    void *dealloc = type ? py.PyType_GetSlot(type, PY_TP_DEALLOC) : NULL;
    if (!is_within(file, dealloc) || py.PyType_GetSlot(type, PY_TP_FINALIZE))
        return NULL;
    for (void **slot = (void **)type; slot < (void **)type + TYPE_WORDS; slot++)
        if (*slot == dealloc)
            return slot;
    return NULL;
}

static bool is_known_release(py_object *modules)
{
    py_object *module = python_item(modules, CUPY_VERSION_MODULE);
    py_object *version = python_field(module, "__version__");
    const char *text = python_text(version);
    long major = text ? strtol(text, NULL, 10) : 0;
    python_release(version);
    python_release(module);
    return major >= CUPY_OLDEST_MAJOR && major <= CUPY_NEWEST_MAJOR;
}

static bool intern_names(void)
{
#define INTERN(name) (theirs.name = py.PyUnicode_InternFromString(#name))
    return INTERN(mem) && INTERN(ptr) && INTERN(size) && INTERN(pool) && INTERN(_size);
}

/* All of the hooks or none. The module may be half initialised, and is then tried again. */
static void try_to_hook(struct link_map *file, py_object *module)
{
    any_method **pool = method_slot(file, module, "MemoryPool", "malloc");
    any_method **device_pool = method_slot(file, module, "SingleDeviceMemoryPool", "malloc");
    any_method **early_free = method_slot(file, module, "PooledMemory", "free");
    py_object *memory_type = python_field(module, "PooledMemory");
    py_object *out_of_memory = python_field(module, "OutOfMemoryError");
    void **dealloc = dealloc_slot(file, memory_type);
    python_release(memory_type);
    if (!pool || !device_pool || !early_free || !dealloc || !out_of_memory ||
        !atomic_exchange(&pending, NULL) || !intern_names()) {
        python_release(out_of_memory);
        return;
    }
    theirs.out_of_memory = out_of_memory;
    theirs.dealloc = (void (*)(py_object *)) * dealloc;
    theirs.free = *early_free;
    theirs.device_pool_malloc = *device_pool;
    theirs.pool_malloc = *pool;
    *dealloc = (void *)memory_dealloc;
    *early_free = memory_free;
    *device_pool = device_pool_malloc;
    *pool = pool_malloc;
    arrays_note_hooked(OWNER_CUPY);
}

static bool find_python(void)
{
#define FIND(member, name) (theirs.member = (__typeof__(theirs.member))python_symbol(name))
    return python_api_find() && FIND(has_gil, "PyGILState_Check") &&
           FIND(error_matches, "PyErr_ExceptionMatches") && FIND(fetch_error, "PyErr_Fetch") &&
           FIND(restore_error, "PyErr_Restore");
}

void cupy_note_import(void *library, const char *name)
{
    static atomic_flag is_seen;
    int saved_errno = errno;
    struct link_map *file = pending;
    if (file && theirs.has_gil() && !py.PyErr_Occurred()) {
        py_object *modules = py.PyImport_GetModuleDict();
        py_object *module = python_item(modules, CUPY_MEMORY_MODULE);
        if (module && is_known_release(modules))
            try_to_hook(file, module);
        python_release(module);
        py.PyErr_Clear();
    } else if (ARRAY_HOOKS_ARE_TESTED && strcmp(name, CUPY_MEMORY_INIT) == 0 &&
               dlinfo(library, RTLD_DI_LINKMAP, (void *)&file) == 0 &&
               strstr(file->l_name, CUPY_MEMORY_FILE) && !atomic_flag_test_and_set(&is_seen) &&
               find_python()) {
        pending = file;
    }
    errno = saved_errno;
}
