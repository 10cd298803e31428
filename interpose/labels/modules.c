#include "interpose/labels/modules.h"

#include <stdio.h>
#include <string.h>

#include "base/macros.h"
#include "interpose/frameworks/abi/torch_python.h"
#include "interpose/labels/module_table.h"
#include "interpose/stacks/python/api.h"
#include "interpose/stacks/python/frames.h"
#include "trace/record/notice.h"

enum {
    MAX_CALLERS = 64,
    MAX_DEPTH = 48, /* of a walk, which recurses on the program's stack */
    MAX_WRAPPERS = 8,
};

/* torch.nn.Module and the code of its methods. They are kept for good, so that their addresses
 * are never reused. `type` is set last. */
static struct {
    const void *_Atomic call, *_Atomic inner_call, *_Atomic apply, *_Atomic type;
} torch_module;
static atomic_bool is_unreadable, has_seen_call;

static void report_unreadable(void)
{
    is_unreadable = true;
    notice("nn_modules", "tensors get no nn.Module paths: mempool doesn't know how this version "
                         "of PyTorch calls its modules");
}

static const void *code_of_method(void *type, const char *name)
{
    void *function = type ? py.PyObject_GetAttrString(type, name) : NULL;
    py.PyErr_Clear();
    void *code = python_attribute(function, "__code__");
    python_release(function);
    return code;
}

static bool find_torch_module(void)
{
    if (torch_module.type || is_unreadable)
        return torch_module.type != NULL;
    void *source = python_item(py.PyImport_GetModuleDict(), TORCH_MODULE_SOURCE);
    void *type = python_field(source, "Module");
    python_release(source);
    torch_module.call = code_of_method(type, TORCH_MODULE_CALL);
    torch_module.inner_call = code_of_method(type, TORCH_MODULE_INNER_CALL);
    torch_module.apply = code_of_method(type, TORCH_MODULE_APPLY);
    if (torch_module.call && torch_module.inner_call && torch_module.apply)
        torch_module.type = type;
    else if (type)
        report_unreadable();
    return torch_module.type != NULL;
}

static bool is_module(const void *object)
{
    return object && py.PyType_IsSubtype(python_type_of(object), torch_module.type);
}

/* A new reference to the module that `object` only wraps, or NULL. */
static void *wrapped_by(void *object)
{
#define ROW(class_name, child) {class_name, child},
    static const struct {
        const char *class_name, *child;
    } rows[] = {TORCH_WRAPPERS(ROW)};
    void *children = python_field(object, TORCH_MODULE_CHILDREN), *inner = NULL;
    for (size_t i = 0; !inner && i < COUNT_OF(rows); i++)
        if (!*rows[i].class_name || strcmp(python_type_name(object), rows[i].class_name) == 0)
            inner = python_item(children, rows[i].child);
    python_release(children);
    if (is_module(inner))
        return inner;
    python_release(inner);
    return NULL;
}

/* A module, and the wrappers around it, which share its name. The references are owned. */
struct nest {
    void *objects[MAX_WRAPPERS], *inner;
    int count;
};

static struct nest nest_of(void *object)
{
    struct nest nest = {.count = 0};
    py.Py_IncRef(object);
    for (; object; object = nest.count < MAX_WRAPPERS ? wrapped_by(object) : NULL)
        nest.inner = nest.objects[nest.count++] = object;
    return nest;
}

static void name_nest(const struct nest *nest, struct known_module module)
{
    for (int i = 0; i < nest->count; i++)
        module_table_set(nest->objects[i], module);
}

static void release_nest(const struct nest *nest)
{
    for (int i = 0; i < nest->count; i++)
        python_release(nest->objects[i]);
}

/* Names the descendants as named_modules() does: a shared one by its first path. A module that has
 * a name keeps it, unless an ancestor was just renamed. So a slice such as `layers[:3]` renames
 * nothing. */
static void name_children(void *object, bool has_moved, uint64_t walk, int depth)
{
    uint32_t parent = module_table_find(object).id;
    void *children =
        parent && depth < MAX_DEPTH ? python_field(object, TORCH_MODULE_CHILDREN) : NULL;
    struct python_items items = python_items_of(children);
    for (ssize_t i = 0; i < items.count; i++) {
        const char *name = python_key_at(items, i);
        if (!name || !is_module(python_value_at(items, i)))
            continue;
        struct nest nest = nest_of(python_value_at(items, i));
        struct known_module known = module_table_find(nest.inner);
        if (!known.id || module_table_visit(nest.inner, walk)) {
            bool moves = has_moved || !known.id || known.is_provisional;
            if (moves)
                known = (struct known_module){
                    module_table_child((struct nn_module_info){name, python_type_name(nest.inner),
                                                               parent, known.id}),
                    false};
            name_nest(&nest, known);
            module_table_visit(nest.inner, walk);
            name_children(nest.inner, moves, walk, depth + 1);
        }
        release_nest(&nest);
    }
    python_release(items.list);
    python_release(children);
}

/* The modules whose methods the thread is in, innermost first. Their frames keep them alive. */
struct callers {
    void *objects[MAX_CALLERS];
    int count;
};

/* No walk renames a caller, even if what it calls has it as a child. */
static void walk_from(void *object, const struct callers *callers, int first_caller)
{
    static _Atomic uint64_t walks;
    uint64_t walk = ++walks;
    for (int i = first_caller; i < callers->count; i++)
        module_table_visit(callers->objects[i], walk);
    struct nest nest = nest_of(object);
    module_table_visit(nest.inner, walk);
    name_children(nest.inner, false, walk, 0);
    release_nest(&nest);
}

/* One that isn't in its caller's tree, such as a loss made on the spot, is named "<Class>". */
static void place(const struct callers *callers, int index)
{
    void *object = callers->objects[index];
    void *caller = index + 1 < callers->count ? callers->objects[index + 1] : NULL;
    struct known_module known = module_table_find(object);
    if (known.id && !known.is_provisional)
        return;
    if (caller && module_table_should_search(caller))
        walk_from(caller, callers, index + 1);
    if (module_table_find(object).id)
        return;

    struct nest nest = nest_of(object);
    known = module_table_find(nest.inner);
    if (!known.id) {
        const char *class_name = python_type_name(nest.inner);
        char name[256];
        snprintf(name, sizeof name, "<%.250s>", class_name);
        known.id = caller ? module_table_child((struct nn_module_info){
                                name, class_name, module_table_find(caller).id, 0})
                          : module_table_root(nest.inner, class_name);
        known.is_provisional = true;
    }
    name_nest(&nest, known);
    release_nest(&nest);
    walk_from(object, callers, index);
}

/* Any method counts, such as generate() or training_step(), but a module that is still being
 * constructed hasn't got its children yet. */
static void place_callers(void)
{
    struct python_use use;
    if (is_unreadable || !python_begin(&use))
        return;
    struct callers callers = {.count = 0};
    const void *cursor = find_torch_module() ? python_first_frame() : NULL;
    for (struct python_call call;
         callers.count < MAX_CALLERS && python_next_call(&cursor, &call);) {
        void *self = python_first_argument(call);
        bool repeats = false;
        for (int i = 0; i < callers.count; i++)
            repeats |= callers.objects[i] == self;
        if (!repeats && is_module(self) && !python_is_named(call.code, "__init__"))
            callers.objects[callers.count++] = self;
    }
    for (int i = callers.count - 1; i >= 0; i--)
        place(&callers, i);
    python_end(&use);
}

static void enter(struct python_call call)
{
    const void *self = python_first_argument(call);
    struct known_module known = self ? module_table_find(self) : (struct known_module){0};
    if (self && (!known.id || (known.is_provisional && module_table_should_search(self))))
        place_callers();
}

bool modules_note_call(void)
{
    const void *cursor = python_first_frame();
    struct python_call call;
    if (!python_next_call(&cursor, &call))
        return false;
    if (LIKELY(torch_module.type) ? call.code != torch_module.inner_call
                                  : !python_is_named(call.code, TORCH_MODULE_INNER_CALL))
        return false;
    if (UNLIKELY(!has_seen_call))
        has_seen_call = true;
    if (python_next_call(&cursor, &call))
        enter(call);
    return true;
}

void modules_note_apply(int depth)
{
    const void *cursor = python_first_frame();
    for (struct python_call call; depth-- > 0 && python_next_call(&cursor, &call);) {
        if (LIKELY(torch_module.type) ? call.code == torch_module.apply
                                      : python_is_named(call.code, TORCH_MODULE_APPLY)) {
            enter(call);
            return;
        }
    }
}

void modules_note_object(void *object)
{
    if (find_torch_module() && is_module(object))
        place(&(struct callers){{object}, 1}, 0);
}

uint32_t modules_current(void)
{
    const void *cursor = torch_module.type ? python_first_frame() : NULL;
    const void *codes[] = {torch_module.call, torch_module.apply};
    for (const void *self; (self = python_next_self(&cursor, codes[0], codes[1]));) {
        uint32_t id = module_table_find(self).id;
        if (id)
            return id;
    }
    return 0;
}

/* The first call may have begun before the trace did, so it takes many stacks to be sure. */
void modules_check_stack(uint32_t stack)
{
    enum { ENOUGH_STACKS = 8 };
    static _Atomic int stacks_seen;
    const struct catalog *catalog = &process_catalog;
    const struct python_part *part = stack_python(catalog, stack);
    int calls = 0;
    for (uint32_t i = 0; !has_seen_call && !is_unreadable && i < part->depth; i++) {
        const struct function_info *function = catalog_function(catalog, part->frames[i].function);
        calls += strstr(function->file, TORCH_MODULE_FILE) && strstr(function->name, "call_impl") &&
                 !strstr(function->name, TORCH_MODULE_CALL) && !strchr(function->name, '<');
    }
    if (calls > 1 && ++stacks_seen == ENOUGH_STACKS)
        report_unreadable();
}
