/* A breadth-first walk over Python's objects. Each gets a node that names the one that it was first
 * reached from, so the nodes form a tree of shortest paths. The walk owns a reference to each
 * object. The caller holds the GIL. */
#pragma once

#include "base/addr_map.h"
#include "interpose/holders/cpython.h"
#include "trace/text.h"

/* How a node hangs on its parent. */
enum edge {
    EDGE_REFERENCE, /* one that the collector sees; paths.c works out its name */
    EDGE_LOCAL,     /* a variable of a running frame, by `name` */
    EDGE_SUBMODULE, /* of an nn.Module, by `name` */
    EDGE_PARAMETER,
    EDGE_BUFFER,
    EDGE_GRAD,
    EDGE_GRAD_FN,
    EDGE_IN_GRAPH,
    /* Roots, which have no parent. */
    ROOT_MODULE,  /* the globals of the module `name` */
    ROOT_FRAME,   /* the code of a running frame */
    ROOT_FAILURE, /* a frame of the exception that ends the program */
    ROOT_NATIVE,  /* something other than an object refers to it */
    ROOT_CYCLE,
};

#define NO_NODE UINT32_MAX

struct node {
    py_object *object;
    py_object *name; /* kept alive by something else */
    uint32_t parent;
    uint8_t edge;
};

/* Set `deadline_ns` and the two maps. */
struct object_walk {
    struct text_buffer nodes;
    struct addr_map index; /* of uint32_t: each object's node */
    struct addr_map codes; /* of nothing: the code objects that it has come across */
    uint32_t expanded;     /* the nodes before this have had their referents added */
    uint32_t reserved;     /* the index has room for this many */
    uint32_t steps;
    uint64_t deadline_ns;
    bool out_of_time; /* for this deadline */
    bool stopped;     /* something was left out, at any time */
};

enum { WALK_MAX_OBJECTS = 4000000 }; /* with their tables, about 400 MB */

static inline uint32_t walk_count(const struct object_walk *walk)
{
    return walk->nodes.size / sizeof(struct node);
}

/* Good until the next node is added. */
static inline struct node *walk_node(const struct object_walk *walk, uint32_t index)
{
    return (struct node *)walk->nodes.data + index;
}

uint32_t walk_find(const struct object_walk *walk, py_object *object); /* or NO_NODE */

/* Returns its index, or NO_NODE if the object is NULL, has a node already, or finds no room. */
uint32_t walk_add(struct object_walk *walk, struct node node);

void walk_note_code(struct object_walk *walk, py_object *code);

/* Adds what the first `count` nodes refer to; with NO_NODE, all that can be reached. */
void walk_expand(struct object_walk *walk, uint32_t count);

void walk_set_deadline(struct object_walk *walk, uint64_t deadline_ns);

/* Cheap enough to ask for each object. */
bool walk_has_time(struct object_walk *walk);

void walk_clear(struct object_walk *walk);
