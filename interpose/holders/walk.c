#include "interpose/holders/walk.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/units.h"

enum { STEPS_PER_CLOCK_READING = 64 };

uint32_t walk_find(const struct object_walk *walk, py_object *object)
{
    const uint32_t *index = addr_map_get(&walk->index, (uintptr_t)object);
    return index ? *index : NO_NODE;
}

/* A large addr_map grows by a tenth at a time, which would be most of the walk's cost. */
static void grow_index(struct object_walk *walk)
{
    enum { FIRST_RESERVE = 1 << 14, GROWTH = 2 };
    walk->reserved = min_u64(max_u64(FIRST_RESERVE, GROWTH * walk->index.count), WALK_MAX_OBJECTS);
    addr_map_reserve(&walk->index, walk->reserved - walk->index.count);
}

uint32_t walk_add(struct object_walk *walk, struct node node)
{
    /* Several frames may run one code object. */
    if (!node.object || (node.edge != ROOT_FRAME && walk_find(walk, node.object) != NO_NODE))
        return NO_NODE;
    if (walk->index.count == walk->reserved)
        grow_index(walk);
    uint32_t *index = walk_count(walk) < WALK_MAX_OBJECTS && text_reserve(&walk->nodes, sizeof node)
                          ? addr_map_put(&walk->index, (uintptr_t)node.object)
                          : NULL;
    if (!index) {
        walk->stopped = true;
        return NO_NODE;
    }
    py.Py_IncRef(node.object);
    *index = walk_count(walk);
    text_append(&walk->nodes, (const char *)&node, sizeof node);
    return *index;
}

void walk_note_code(struct object_walk *walk, py_object *code)
{
    if (!addr_map_get(&walk->codes, (uintptr_t)code) && addr_map_put(&walk->codes, (uintptr_t)code))
        py.Py_IncRef(code);
}

struct expansion {
    struct object_walk *walk;
    uint32_t count;
};

static int add_referent(py_object *object, void *context)
{
    struct object_walk *walk = context;
    if (py_type(object) == py.code_type)
        walk_note_code(walk, object);
    else if (py_is_container(object))
        walk_add(walk, (struct node){.object = object, .parent = walk->expanded});
    return !walk_has_time(walk);
}

static void expand(void *context)
{
    const struct expansion *expansion = context;
    struct object_walk *walk = expansion->walk;
    for (; walk->expanded < min_u64(expansion->count, walk_count(walk)) && walk_has_time(walk);
         walk->expanded++)
        py_visit_referents(walk_node(walk, walk->expanded)->object, add_referent, walk);
}

void walk_expand(struct object_walk *walk, uint32_t count)
{
    py_with_threads_stopped(expand, &(struct expansion){walk, count});
}

void walk_set_deadline(struct object_walk *walk, uint64_t deadline_ns)
{
    walk->deadline_ns = deadline_ns;
    walk->out_of_time = false;
}

bool walk_has_time(struct object_walk *walk)
{
    if (++walk->steps % STEPS_PER_CLOCK_READING == 0 && clock_now_ns() > walk->deadline_ns)
        walk->out_of_time = walk->stopped = true;
    return !walk->out_of_time;
}

void walk_clear(struct object_walk *walk)
{
    for (uint32_t i = 0; i < walk_count(walk); i++)
        py.Py_DecRef(walk_node(walk, i)->object);
    size_t cursor = 0;
    for (void *code; (code = addr_map_next(&walk->codes, &cursor));)
        py.Py_DecRef((py_object *)addr_map_key(code));
    free(walk->nodes.data);
    addr_map_clear(&walk->index);
    addr_map_clear(&walk->codes);
}
