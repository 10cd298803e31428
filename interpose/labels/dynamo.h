/* Keeps what Dynamo knew of the nodes of the graphs that it compiled last: each one's nn.Module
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

/* Call wherever Dynamo may be handing a graph to its backend, or be back from that. */
void dynamo_note_handover(void);

/* Call often, from wherever the backend handles tensors. Neither call may hold a lock. */
void dynamo_note_backend(void);

/* Whether this thread is inside Dynamo's backend. */
bool dynamo_is_compiling(void);

/* The rest needs the stacks lock. The graphs that await their first run are numbered from 0, in the
 * order in which they will run. */
uint32_t dynamo_graph_count(void);

/* Whether it is Dynamo's whole graph, since the backend's own couldn't be read. */
bool dynamo_graph_is_whole(void);

/* NULL if the graph has no such node. Copy it before unlocking. */
const struct graph_node *dynamo_find_node(uint32_t graph, const char *name, size_t length);

/* The same for its inputs, from 0. Each has the module of its first use. */
const struct graph_node *dynamo_find_input(uint32_t graph, uint32_t index);

/* It has run, and so have those before it. */
void dynamo_drop_graph(uint32_t graph);

void dynamo_atfork_child(void);
