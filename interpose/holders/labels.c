#include "interpose/holders/labels.h"

#include <stdio.h>
#include <string.h>

#include "base/hash.h"
#include "interpose/holders/frames.h"
#include "interpose/stacks/python/cells.h"

#define ITEM "[*]"
#define LABEL(holder_kind, ...)                             \
    ({                                                      \
        struct label made = {.kind = (holder_kind)};        \
        snprintf(made.text, sizeof made.text, __VA_ARGS__); \
        made;                                               \
    })
#define PLAIN(...) LABEL(HELD_BY_REFERENCE, __VA_ARGS__)
#define HIDDEN(dict_keys) ((struct label){.keys = (dict_keys)})

static void collect_code_names(struct path_labeller *labeller)
{
    const struct py_member *member = py.PyType_GetSlot(py.code_type, TP_MEMBERS);
    while (member->name && strcmp(member->name, "co_names") != 0)
        member++;
    size_t cursor = 0;
    for (void *code; member->name && walk_has_time(labeller->walk) &&
                     (code = addr_map_next(&labeller->walk->codes, &cursor));) {
        py_object *names = PY_FIELD(py_object *, addr_map_key(code), member->offset), *name;
        for (size_t i = 0; (name = py_tuple_item(names, i)); i++)
            addr_map_put(&labeller->code_names, (uintptr_t)name);
    }
}

/* The names in code are interned. So is nearly every attribute's, and one that isn't was computed.
 */
static bool is_in_code(struct path_labeller *labeller, py_object *name)
{
    if (!labeller->code_names.count)
        collect_code_names(labeller);
    return addr_map_get(&labeller->code_names, (uintptr_t)name);
}

static struct label attribute(struct path_labeller *labeller, py_object *key, enum keys keys)
{
    const char *name = py_text(key);
    return *name && (keys == KEYS_GLOBALS || is_in_code(labeller, key)) ? PLAIN(".%s", name)
                                                                        : PLAIN(ITEM);
}

static uint64_t pair_hash(py_object *dict, py_object *value)
{
    return hash_word(hash_word(HASH_SEED, (uintptr_t)dict), (uintptr_t)value);
}

/* The first key that has the value, or NULL. Each dict is read once. */
static py_object *key_of(struct path_labeller *labeller, py_object *dict, py_object *value)
{
    if (!addr_map_get(&labeller->keys, pair_hash(dict, NULL)) &&
        addr_map_put(&labeller->keys, pair_hash(dict, NULL)))
        for (struct py_items items = py_items_of(dict);
             py_next_item(&items) && walk_has_time(labeller->walk);) {
            py_object **key = addr_map_put(&labeller->keys, pair_hash(dict, items.value));
            if (key && !*key)
                *key = items.key;
        }
    py_object **key = addr_map_get(&labeller->keys, pair_hash(dict, value));
    return key ? *key : NULL;
}

/* One of __slots__, or a field of a type that is written in C; or NULL. */
static const char *member_name(py_object *object, py_object *value)
{
    for (py_object *type = py_type(object); type; type = py.PyType_GetSlot(type, TP_BASE))
        for (const struct py_member *each = py.PyType_GetSlot(type, TP_MEMBERS); each && each->name;
             each++)
            if ((each->type == MEMBER_OBJECT || each->type == MEMBER_OBJECT_EX) &&
                each->offset > 0 && PY_FIELD(py_object *, object, each->offset) == value)
                return each->name;
    return NULL;
}

/* NULL if the object is no generator or coroutine. */
static py_object *frame_of(py_object *object)
{
    return py_is(object, "generator")         ? py_attribute(object, "gi_frame")
           : py_is(object, "coroutine")       ? py_attribute(object, "cr_frame")
           : py_is(object, "async_generator") ? py_attribute(object, "ag_frame")
                                              : NULL;
}

/* A nested function goes by its own name. */
static struct label frame_name(py_object *code)
{
    static const char nesting[] = "<locals>.";
    const char *name = py_text(code_name(code));
    for (const char *outer; (outer = strstr(name, nesting));)
        name = outer + strlen(nesting);
    char file[CATALOG_MAX_TEXT];
    snprintf(file, sizeof file, "%s", py_text(code_file(code)));
    cells_rename(file);
    return PLAIN("<%s() in %s>", name, basename(file));
}

static struct label variable(py_object *frame, py_object *value)
{
    py_object *name = frame_variable_name(frame, value);
    py_object *code = name ? py_attribute(frame, "f_code") : NULL;
    if (code)
        return PLAIN(".%.160s.%s", frame_name(code).text, py_text(name));
    /* f_back, 3.10's gi_frame, the copy in f_locals, or a value of a suspended expression. */
    return py_is(value, "frame") ? HIDDEN(KEYS_DATA) : PLAIN(".<frame>");
}

static const char *exception_link(py_object *exception, py_object *value)
{
    return value == py_keep(py.PyException_GetTraceback(exception)) ? "__traceback__"
           : value == py_keep(py.PyException_GetCause(exception))   ? "__cause__"
           : value == py_keep(py.PyException_GetContext(exception)) ? "__context__"
                                                                    : NULL;
}

static struct label closure_cell(const struct object_walk *walk, const struct node *tuple,
                                 py_object *cell)
{
    py_object *function = tuple->parent == NO_NODE ? NULL : walk_node(walk, tuple->parent)->object;
    py_object *each;
    for (size_t i = 0; py_is(function, "function") && (each = py_tuple_item(tuple->object, i)); i++)
        if (each == cell)
            return PLAIN(".%s", py_text(closure_variable_name(function, i)));
    return PLAIN(ITEM);
}

/* From 3.11 an instance's attributes may have no dict until one is asked for. */
static struct label member_or_item(struct path_labeller *labeller, py_object *parent,
                                   py_object *child)
{
    const char *member = member_name(parent, child);
    if (member && strcmp(member, "__closure__") == 0)
        return LABEL(HELD_BY_CLOSURE, ".<closure>");
    if (member && strcmp(member, "__dict__") != 0) {
        struct label label = PLAIN(".%s", member);
        label.keys = strcmp(member, "__globals__") == 0 ? KEYS_GLOBALS : KEYS_DATA;
        return label;
    }
    if (child == py_type(parent))
        return PLAIN(".__class__");
    bool may_have_dict = py_has_flag(parent, TPFLAGS_HEAPTYPE) ||
                         (py_is(child, "dict") && !py_has_flag(parent, TPFLAGS_DICT));
    py_object *dict = may_have_dict ? py_keep(py.PyObject_GenericGetDict(parent, NULL)) : NULL;
    if (dict == child)
        return HIDDEN(KEYS_ATTRIBUTES);
    py_object *key = dict ? key_of(labeller, dict, child) : NULL;
    if (key)
        return attribute(labeller, key, KEYS_ATTRIBUTES);
    if (strcmp(py_type_name(parent), "functools._lru_cache_wrapper") == 0)
        return LABEL(HELD_BY_LRU_CACHE,
                     py_is(child, "dict") ? ".<lru_cache>" : ".<lru_cache>" ITEM);
    return py_is(parent, "function")
               ? PLAIN(py_is(child, "dict") ? ".__kwdefaults__" : ".__defaults__")
               : PLAIN(ITEM);
}

static struct label reference(struct path_labeller *labeller, const struct node *from,
                              py_object *child, enum keys keys)
{
    py_object *parent = from->object, *suspended = frame_of(parent);
    const char *link;
    if (keys != KEYS_DATA)
        return attribute(labeller, key_of(labeller, parent, child), keys);
    if (suspended || py_is(parent, "frame"))
        return variable(suspended ? suspended : parent, child);
    if (py_is(parent, "cell"))
        return HIDDEN(KEYS_DATA);
    if (py_is(parent, "traceback"))
        return (struct label){.kind = HELD_BY_TRACEBACK};
    if (py_is(parent, "tuple") && py_is(child, "cell"))
        return closure_cell(labeller->walk, from, child);
    if (py_has_flag(parent, TPFLAGS_TYPE))
        return py_is(child, "dict") ? HIDDEN(KEYS_GLOBALS) : PLAIN(".__mro__");
    if (py_has_flag(parent, TPFLAGS_EXCEPTION) && (link = exception_link(parent, child)))
        return PLAIN(".%s", link);
    return member_or_item(labeller, parent, child);
}

struct label label_of(struct path_labeller *labeller, uint32_t index, enum keys parent_keys)
{
    const struct node *node = walk_node(labeller->walk, index);
    struct label label;
    switch (node->edge) {
    case EDGE_REFERENCE:
        return reference(labeller, walk_node(labeller->walk, node->parent), node->object,
                         parent_keys);
    case EDGE_LOCAL:
        return PLAIN(".%s", py_text(node->name));
    case EDGE_SUBMODULE:
        return attribute(labeller, node->name, KEYS_ATTRIBUTES);
    case EDGE_PARAMETER:
        return PLAIN(".parameters()");
    case EDGE_BUFFER:
        return PLAIN(".buffers()");
    case EDGE_GRAD:
        return PLAIN(".grad");
    case EDGE_GRAD_FN:
        return LABEL(HELD_BY_GRAPH, ".grad_fn");
    case EDGE_IN_GRAPH:
        return (struct label){.kind = HELD_BY_GRAPH};
    case ROOT_MODULE:
        label = PLAIN("%s", py_text(node->name));
        label.keys = KEYS_GLOBALS;
        return label;
    case ROOT_FRAME:
        return frame_name(node->object);
    case ROOT_NATIVE: /* an exception is the one that a thread is handling */
        return LABEL(HELD_BY_NATIVE_CODE, "<%s %s>",
                     py_has_flag(node->object, TPFLAGS_EXCEPTION) ? "caught" : "native code's",
                     py_type_name(node->object));
    case ROOT_CYCLE:
        return LABEL(HELD_BY_CYCLE, "<%s in a cycle>", py_type_name(node->object));
    default:
        return HIDDEN(KEYS_DATA); /* its variables' labels name the frame */
    }
}

void labeller_clear(struct path_labeller *labeller)
{
    addr_map_clear(&labeller->keys);
    addr_map_clear(&labeller->code_names);
}
