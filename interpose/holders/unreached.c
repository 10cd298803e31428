#include "interpose/holders/unreached.h"

#include <stdlib.h>

struct stray {
    py_object *object;   /* we own a reference */
    uint32_t references; /* from other strays */
    uint32_t referrer;   /* one of those, or NO_NODE */
    uint32_t climbed_by; /* the tensor from which find_cycle came by, plus one */
};

struct census {
    struct object_walk *walk;
    struct text_buffer strays;
    struct addr_map index; /* of uint32_t */
    uint32_t current;      /* whose referents are being counted */
};

static uint32_t stray_count(const struct census *census)
{
    return census->strays.size / sizeof(struct stray);
}

static struct stray *stray_at(const struct census *census, uint32_t index)
{
    return (struct stray *)census->strays.data + index;
}

/* NULL if the walk has reached the object, or there is no room. */
static struct stray *stray_of(struct census *census, py_object *object)
{
    if (!py_is_container(object) || walk_find(census->walk, object) != NO_NODE)
        return NULL;
    uint32_t *index = addr_map_get(&census->index, (uintptr_t)object);
    if (index)
        return stray_at(census, *index);
    struct stray stray = {.object = object, .referrer = NO_NODE};
    if (walk_count(census->walk) + stray_count(census) >= WALK_MAX_OBJECTS ||
        !text_reserve(&census->strays, sizeof stray) ||
        !(index = addr_map_put(&census->index, (uintptr_t)object))) {
        census->walk->stopped = true;
        return NULL;
    }
    py.Py_IncRef(object);
    *index = stray_count(census);
    text_append(&census->strays, (const char *)&stray, sizeof stray);
    return stray_at(census, *index);
}

/* A thread may be filling a tuple, and _PyTuple_Resize fails if that has a second reference. So
 * tuples are taken only from objects that refer to them. */
static int note_object(py_object *object, void *context)
{
    struct census *census = context;
    if (!py_has_flag(object, TPFLAGS_TUPLE))
        stray_of(census, object);
    return walk_has_time(census->walk);
}

static int count_reference(py_object *object, void *context)
{
    struct census *census = context;
    struct stray *stray = stray_of(census, object);
    if (stray) {
        stray->references++;
        stray->referrer = census->current;
    }
    return !walk_has_time(census->walk);
}

static void count_references(void *context)
{
    struct census *census = context;
    for (; census->current < stray_count(census) && walk_has_time(census->walk); census->current++)
        py_visit_referents(stray_at(census, census->current)->object, count_reference, census);
}

static void add_root(const struct census *census, uint32_t index, enum edge edge)
{
    walk_add(census->walk, (struct node){stray_at(census, index)->object, NULL, NO_NODE, edge});
}

/* An instance of a class says more about a cycle than a list, a cell or a frame. */
static int interest(py_object *object)
{
    return py_has_flag(object, TPFLAGS_HEAPTYPE | TPFLAGS_EXCEPTION) ? 2
                                                                     : py_is(object, "function");
}

/* All that refers to garbage is garbage, so following referrers leads into a cycle. Returns a
 * member of it; or NO_NODE if there is none, or an earlier tensor has led to it. */
static uint32_t find_cycle(const struct census *census, uint32_t tensor)
{
    uint32_t at = tensor;
    for (; at != NO_NODE && !stray_at(census, at)->climbed_by; at = stray_at(census, at)->referrer)
        stray_at(census, at)->climbed_by = tensor + 1;
    if (at == NO_NODE || stray_at(census, at)->climbed_by != tensor + 1)
        return NO_NODE;
    uint32_t best = at;
    for (uint32_t each = stray_at(census, at)->referrer; each != at;
         each = stray_at(census, each)->referrer)
        if (interest(stray_at(census, each)->object) > interest(stray_at(census, best)->object))
            best = each;
    return best;
}

static bool is_unreached_tensor(const struct census *census, uint32_t index, py_object *tensor_type)
{
    py_object *object = stray_at(census, index)->object;
    return py.PyType_IsSubtype(py_type(object), tensor_type) &&
           walk_find(census->walk, object) == NO_NODE;
}

/* Counts from a census that was cut short would make garbage look alive. */
static void add_native_roots(struct census *census, py_object *tensor_type, bool only_exceptions)
{
    struct object_walk *walk = census->walk;
    py_object *getrefcount = py_builtin("sys", "getrefcount");
    walk->stopped |= !getrefcount;
    for (uint32_t i = 0; i < stray_count(census) && walk_has_time(walk) && !walk->stopped; i++) {
        const struct stray *stray = stray_at(census, i);
        if ((!only_exceptions || py_has_flag(stray->object, TPFLAGS_EXCEPTION)) &&
            !is_unreached_tensor(census, i, tensor_type) &&
            py_call_for_size(getrefcount, stray->object) > stray->references + 1U)
            add_root(census, i, ROOT_NATIVE);
    }
    walk_expand(walk, NO_NODE);
}

/* An exception says more than its traceback, which 3.10's threads refer to as well. PyTorch itself
 * may refer to a tensor's object, so a tensor is a root only if nothing else leads to it. */
static void add_roots(struct census *census, py_object *tensor_type)
{
    struct object_walk *walk = census->walk;
    add_native_roots(census, tensor_type, true);
    add_native_roots(census, tensor_type, false);
    for (uint32_t i = 0, member; i < stray_count(census) && !walk->stopped; i++)
        if (is_unreached_tensor(census, i, tensor_type) &&
            (member = find_cycle(census, i)) != NO_NODE)
            add_root(census, member, ROOT_CYCLE);
    walk_expand(walk, NO_NODE);
    for (uint32_t i = 0; i < stray_count(census) && !walk->stopped; i++)
        if (is_unreached_tensor(census, i, tensor_type))
            add_root(census, i, ROOT_NATIVE);
}

void unreached_add(struct object_walk *walk, py_object *tensor_type)
{
    struct census census = {.walk = walk, .index = ADDR_MAP_OF(uint32_t)};
    py_visit_all_objects(note_object, &census);
    py_with_threads_stopped(count_references, &census);
    add_roots(&census, tensor_type);
    for (uint32_t i = 0; i < stray_count(&census); i++)
        py.Py_DecRef(stray_at(&census, i)->object);
    free(census.strays.data);
    addr_map_clear(&census.index);
}
