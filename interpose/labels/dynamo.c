#include "interpose/labels/dynamo.h"

#include <stdlib.h>
#include <string.h>

#include "base/addr_map.h"
#include "base/hash.h"
#include "base/macros.h"
#include "interpose/frameworks/abi/torch_python.h"
#include "interpose/labels/module_table.h"
#include "interpose/labels/modules.h"
#include "interpose/stacks/intern.h"
#include "interpose/stacks/pc_cache.h"
#include "interpose/stacks/python/api.h"
#include "interpose/stacks/python/frames.h"

enum { MAX_NODES = 1 << 17, MAX_GRAPHS = 4096 }; /* in one handover */

static struct graphs {
    struct addr_map *nodes; /* of struct graph_node, by the hash of its name or an input's index */
    uint32_t first, count;  /* those before `first` are dropped */
    size_t node_count;
    bool is_whole;
} graphs;

static THREAD_LOCAL struct {
    bool is_open;
    uint32_t base_module;
    const void *last_kept; /* only compared */
} handover;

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

/* A node's `users` is a dict whose keys are nodes. False if this one is no input. */
static bool add_input(struct addr_map *nodes, void *object, uint32_t index, uint32_t base_module)
{
    void *kind = python_attribute(object, "op");
    const char *text = python_text(kind);
    struct graph_node *input =
        text && strcmp(text, "placeholder") == 0 ? addr_map_put(nodes, index) : NULL;
    python_release(kind);
    if (!input)
        return false;
    void *users = python_attribute(object, "users");
    struct python_items items = python_items_of(users);
    void *user = items.count ? py.PyTuple_GetItem(py.PyList_GetItem(items.list, 0), 0) : NULL;
    void *meta = python_attribute(user, "meta");
    void *module_stack = python_item(meta, "nn_module_stack");
    *input =
        (struct graph_node){.module = innermost_module(module_stack), .base_module = base_module};
    python_release(module_stack);
    python_release(meta);
    python_release(items.list);
    python_release(users);
    return true;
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

static bool store_graph(struct addr_map nodes, bool is_whole)
{
    if (!stacks_lock())
        return false;
    if (!graphs.nodes)
        graphs.nodes = calloc(MAX_GRAPHS, sizeof *graphs.nodes);
    bool fits =
        graphs.nodes && graphs.count < MAX_GRAPHS && graphs.node_count + nodes.count <= MAX_NODES;
    if (fits) {
        graphs.nodes[graphs.count++] = nodes;
        graphs.node_count += nodes.count;
        graphs.is_whole = is_whole;
    }
    stacks_unlock();
    return fits;
}

/* A Graph's `_root` is the sentinel of a circular list of its nodes. */
static void keep_graph(void *graph, bool is_whole)
{
    struct addr_map nodes = ADDR_MAP_OF(struct graph_node);
    void *root = python_field(graph, "_root"), *node = python_attribute(root, "_next");
    for (int count = 0, inputs = 0; node && node != root && count < MAX_NODES; count++) {
        inputs += add_input(&nodes, node, inputs, handover.base_module);
        add_node(&nodes, node, handover.base_module);
        void *next = python_attribute(node, "_next");
        python_release(node);
        node = next;
    }
    python_release(node);
    python_release(root);
    if (nodes.count == 0 || !store_graph(nodes, is_whole))
        addr_map_clear(&nodes);
}

static void begin_handover(void *output)
{
    name_modules_in(output, "local_scope");
    name_modules_in(output, "global_scope");
    handover.is_open = true;
    handover.base_module = modules_current();
    handover.last_kept = NULL;
    if (!stacks_lock())
        return;
    if (dynamo_graph_count())
        dynamo_drop_graph(dynamo_graph_count() - 1);
    graphs = (struct graphs){.nodes = graphs.nodes};
    stacks_unlock();
}

static void end_handover(void *output)
{
    handover.is_open = false;
    if (handover.last_kept)
        return;
    void *tracers = python_field(output, "tracers");
    void *tracer = tracers ? py.PyList_GetItem(tracers, 0) : NULL;
    py.PyErr_Clear();
    void *graph = python_field(tracer, "graph");
    keep_graph(graph, true);
    python_release(graph);
    python_release(tracers);
}

void dynamo_note_handover(void)
{
    const void *cursor = python_first_frame();
    struct python_call call, caller;
    for (int depth = 0; depth < TORCH_GRAD_MODE_DEPTH && python_next_call(&cursor, &call);
         depth++) {
        struct python_use use;
        if (python_is_named(call.code, TORCH_DYNAMO_HANDS_OVER) &&
            python_next_call(&cursor, &caller) && python_begin(&use)) {
            if (python_is_named(caller.code, "__enter__"))
                begin_handover(python_first_argument(call));
            else
                end_handover(python_first_argument(call));
            python_end(&use);
            return;
        }
    }
}

static void keep_graph_of(void *argument)
{
    bool is_cell = strcmp(python_type_name(argument), "cell") == 0;
    void *content = is_cell ? py.PyCell_Get(argument) : NULL,
         *module = is_cell ? content : argument;
    void *graph = module != handover.last_kept ? python_field(module, "_graph") : NULL;
    if (graph) {
        handover.last_kept = module;
        keep_graph(graph, false);
    }
    python_release(graph);
    python_release(content);
}

void dynamo_note_backend(void)
{
    const void *cursor =
        UNLIKELY(handover.is_open) && python_has_gil() ? python_first_frame() : NULL;
    for (struct python_call call; cursor && python_next_call(&cursor, &call);) {
        if (!python_is_named(call.code, TORCH_AOT_AUTOGRAD))
            continue;
        void *argument = python_first_argument(call);
        struct python_use use;
        if (argument && python_begin(&use)) {
            keep_graph_of(argument);
            python_end(&use);
        }
        return;
    }
}

bool dynamo_is_compiling(void)
{
    return handover.is_open;
}

uint32_t dynamo_graph_count(void)
{
    return graphs.count - graphs.first;
}

bool dynamo_graph_is_whole(void)
{
    return graphs.is_whole;
}

const struct graph_node *dynamo_find_node(uint32_t graph, const char *name, size_t length)
{
    return addr_map_get(&graphs.nodes[graphs.first + graph], hash_bytes(HASH_SEED, name, length));
}

const struct graph_node *dynamo_find_input(uint32_t graph, uint32_t index)
{
    return addr_map_get(&graphs.nodes[graphs.first + graph], index);
}

void dynamo_drop_graph(uint32_t graph)
{
    for (uint32_t end = graphs.first + graph + 1; graphs.first < end; graphs.first++)
        addr_map_clear(&graphs.nodes[graphs.first]);
}

void dynamo_atfork_child(void)
{
    graphs = (struct graphs){0};
    handover.is_open = false;
}
