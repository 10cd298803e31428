/* Keeps what Dynamo knew of the nodes of the last few graphs that it compiled: each one's nn.Module
 * and source lines. Inductor's code names these nodes, but records neither. */
#pragma once

#include "trace/catalog.h"

enum { NODE_FRAMES = 12 }; /* the innermost are kept */

struct graph_node {
    struct python_frame frames[NODE_FRAMES]; /* innermost first */
    uint32_t depth;
    uint32_t module; /* 0 if none */
    /* The module that the thread was in. One graph may serve every block of a model. */
    uint32_t base_module;
};

/* Call wherever Dynamo may be handing a graph to its compiler. No lock may be held. */
void dynamo_note_graph(void);

enum { KEPT_GRAPHS = 8 };

/* The node of that name in the graph that is `age` before the newest; or NULL. Call with the stacks
 * lock held, and copy it before unlocking. */
const struct graph_node *dynamo_find_node(unsigned age, const char *name, size_t length);

void dynamo_atfork_child(void);
