#include "interpose/labels/dynamo.h"

#include <stdlib.h>
#include <string.h>

#include "base/addr_map.h"
#include "base/hash.h"
#include "interpose/frameworks/abi/torch_python.h"
#include "interpose/labels/module_table.h"
#include "interpose/labels/modules.h"
#include "interpose/stacks/intern.h"
#include "interpose/stacks/pc_cache.h"
#include "interpose/stacks/python/api.h"
#include "interpose/stacks/python/frames.h"

enum { MAX_NODES = 1 << 16 };

static struct graphs {
    struct addr_map nodes[KEPT_GRAPHS]; /* of struct graph_node, by the hash of its name */
    unsigned count;
} graphs;

/* Reads a line of a formatted traceback: `  File "train.py", line 12, in forward`. */
static bool read_frame(char *line, struct python_frame *frame)
{
    static const char start[] = "  File \"", middle[] = "\", line ", end[] = ", in ";
    char *number = strncmp(line, start, strlen(start)) == 0 ? strstr(line, middle) : NULL;
    char *function = number ? strstr(number, end) : NULL;
    if (!function)
        return false;
    *number = '\0';
    *frame = (struct python_frame){intern_function(line + strlen(start), function + strlen(end)),
                                   strtoul(number + strlen(middle), NULL, 10)};
    return true;
}

static void read_frames(const char *traceback, struct graph_node *node)
{
    char *copy = traceback ? strdup(traceback) : NULL;
    if (copy && stacks_lock()) {
        for (char *line = NULL; line != copy && node->depth < NODE_FRAMES;) {
            char *newline = strrchr(copy, '\n');
            line = newline ? newline + 1 : copy;
            node->depth += read_frame(line, &node->frames[node->depth]);
            if (newline)
                *newline = '\0';
        }
        stacks_unlock();
    }
    free(copy);
}

/* The keys are the modules' id(), outermost first, with a suffix for a repeated call. */
static uint32_t innermost_module(void *module_stack)
{
    struct python_items items = python_items_of(module_stack);
    uint32_t id = 0;
    for (ssize_t i = items.count - 1; i >= 0 && !id; i--) {
        const char *key = python_key_at(items, i);
        id = key ? module_table_find((void *)(uintptr_t)strtoull(key, NULL, 10)).id : 0;
    }
    python_release(items.list);
    return id;
}

static void add_node(struct addr_map *nodes, void *object, uint32_t base_module)
{
    void *name = python_attribute(object, "name"), *meta = python_attribute(object, "meta");
    void *traceback = python_item(meta, "stack_trace");
    void *module_stack = python_item(meta, "nn_module_stack");
    const char *text = python_text(name);
    struct graph_node *node =
        text ? addr_map_put(nodes, hash_bytes(HASH_SEED, text, strlen(text))) : NULL;
    if (node) {
        *node = (struct graph_node){.module = innermost_module(module_stack),
                                    .base_module = base_module};
        read_frames(python_text(traceback), node);
    }
    python_release(module_stack);
    python_release(traceback);
    python_release(meta);
    python_release(name);
}

/* A compiled function may use a model that has never been called. */
static void name_modules_in(void *output, const char *scope)
{
    void *variables = python_field(output, scope);
    struct python_items items = python_items_of(variables);
    for (ssize_t i = 0; i < items.count; i++)
        modules_note_object(python_value_at(items, i));
    python_release(items.list);
    python_release(variables);
}

/* OutputGraph.tracers[0].graph._root, the sentinel of a circular list of nodes. */
static void *root_node_of(void *output)
{
    void *tracers = python_field(output, "tracers");
    void *tracer = tracers ? python_api.PyList_GetItem(tracers, 0) : NULL;
    python_api.PyErr_Clear();
    void *graph = python_field(tracer, "graph");
    void *root = python_field(graph, "_root");
    python_release(graph);
    python_release(tracers);
    return root;
}

static void keep_graph(void *output)
{
    name_modules_in(output, "local_scope");
    name_modules_in(output, "global_scope");
    struct addr_map nodes = ADDR_MAP_OF(struct graph_node);
    uint32_t base_module = modules_current();
    void *root = root_node_of(output), *node = python_attribute(root, "_next");
    for (int count = 0; node && node != root && count < MAX_NODES; count++) {
        add_node(&nodes, node, base_module);
        void *next = python_attribute(node, "_next");
        python_release(node);
        node = next;
    }
    python_release(node);
    python_release(root);
    if (stacks_lock()) {
        struct addr_map *slot = &graphs.nodes[graphs.count++ % KEPT_GRAPHS], oldest = *slot;
        *slot = nodes;
        nodes = oldest;
        stacks_unlock();
    }
    addr_map_clear(&nodes);
}

void dynamo_note_graph(void)
{
    const void *cursor = python_first_frame();
    struct python_call call;
    for (int depth = 0; depth < TORCH_GRAD_MODE_DEPTH && python_next_call(&cursor, &call);
         depth++) {
        struct python_use use;
        if (python_is_named(call.code, TORCH_DYNAMO_HANDS_OVER) && python_begin(&use)) {
            keep_graph(python_first_argument(call));
            python_end(&use);
            return;
        }
    }
}

const struct graph_node *dynamo_find_node(unsigned age, const char *name, size_t length)
{
    if (age >= graphs.count)
        return NULL;
    return addr_map_get(&graphs.nodes[(graphs.count - 1 - age) % KEPT_GRAPHS],
                        hash_bytes(HASH_SEED, name, length));
}

void dynamo_atfork_child(void)
{
    graphs = (struct graphs){0};
}
