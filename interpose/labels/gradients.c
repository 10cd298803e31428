#include "interpose/labels/gradients.h"

#include <stdlib.h>
#include <string.h>

#include "base/addr_map.h"
#include "base/array.h"
#include "interpose/labels/dynamo.h"

struct graph_inputs {
    uint32_t count, base_module;
    uint32_t modules[];
};

struct pairing {
    const struct graph_inputs *inputs;
    bool is_ambiguous;
};

static struct input_tables {
    struct addr_map by_explanation; /* of struct graph_inputs *, which are never freed */
    struct addr_map pairings;       /* by module and number of inputs */
} tables;

static size_t bytes_for(uint32_t count)
{
    return sizeof(struct graph_inputs) + count * sizeof(uint32_t);
}

static uint64_t pairing_key(uint32_t module, uint32_t count)
{
    return (uint64_t)module << 32 | count;
}

void gradients_keep_inputs(uint32_t explanation, uint32_t graph)
{
    if (tables.by_explanation.capacity == 0) {
        tables.by_explanation = ADDR_MAP_OF(struct graph_inputs *);
        tables.pairings = ADDR_MAP_OF(struct pairing);
    }
    uint32_t count = 0;
    while (dynamo_find_input(graph, count))
        count++;
    struct graph_inputs **slot = count ? addr_map_put(&tables.by_explanation, explanation) : NULL;
    if (!slot || !(*slot = malloc(bytes_for(count))))
        return;
    **slot = (struct graph_inputs){count, dynamo_find_input(graph, 0)->base_module};
    for (uint32_t i = 0; i < count; i++)
        (*slot)->modules[i] = dynamo_find_input(graph, i)->module;
}

void gradients_note_forward(uint32_t explanation, uint32_t module)
{
    struct graph_inputs **slot = addr_map_get(&tables.by_explanation, explanation);
    const struct graph_inputs *inputs = slot ? *slot : NULL;
    struct pairing *pairing =
        inputs ? addr_map_put(&tables.pairings, pairing_key(module, inputs->count)) : NULL;
    if (!pairing)
        return;
    pairing->is_ambiguous |=
        pairing->inputs && memcmp(pairing->inputs, inputs, bytes_for(inputs->count)) != 0;
    pairing->inputs = inputs;
}

/* A parent has a lower id than its children. */
static uint32_t common_ancestor(uint32_t a, uint32_t b)
{
    while (a != b) {
        uint32_t *deeper = a > b ? &a : &b;
        *deeper = catalog_nn_module(&process_catalog, *deeper)->parent;
    }
    return a;
}

struct gradient {
    uint32_t order, module;
};

static int by_order(const void *left, const void *right)
{
    const struct gradient *a = left, *b = right;
    return (a->order > b->order) - (a->order < b->order);
}

/* One of a linear layer's two products is, or is next made into, the gradient of its weight. */
static uint32_t module_between(const struct gradient *gradients, size_t count,
                               const struct inductor_line *line)
{
    size_t next = PARTITION_POINT(i, count, gradients[i].order < line->order);
    if (next < count && line->is_in_pair)
        return gradients[next].module;
    return next == 0 || next == count
               ? 0
               : common_ancestor(gradients[next - 1].module, gradients[next].module);
}

struct backward_modules gradients_find_modules(const struct inductor_code *code, uint32_t module)
{
    const struct pairing *pairing =
        addr_map_get(&tables.pairings, pairing_key(module, code->output_count));
    if (!pairing || pairing->is_ambiguous || !code->count)
        return (struct backward_modules){0};
    struct gradient *gradients = malloc(code->count * sizeof *gradients);
    uint32_t *modules = gradients ? calloc(code->count, sizeof *modules) : NULL;
    size_t count = 0;
    for (size_t i = 0; modules && i < code->count; i++) {
        const struct inductor_line *line = &code->lines[i];
        if (line->output && (modules[i] = pairing->inputs->modules[line->output - 1]))
            gradients[count++] = (struct gradient){line->order, modules[i]};
    }
    if (count)
        qsort(gradients, count, sizeof *gradients, by_order);
    for (size_t i = 0; count && i < code->count; i++)
        if (!modules[i] && code->lines[i].buffer.length)
            modules[i] = module_between(gradients, count, &code->lines[i]);
    free(gradients);
    return (struct backward_modules){modules, pairing->inputs->base_module};
}

void gradients_atfork_child(void)
{
    tables = (struct input_tables){0}; /* not freed: another thread may have been changing them */
}
