#include "interpose/labels/compiled.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/addr_map.h"
#include "base/hash.h"
#include "base/units.h"
#include "interpose/frameworks/abi/torch_python.h"
#include "interpose/labels/dynamo.h"
#include "interpose/labels/gradients.h"
#include "interpose/labels/inductor_code.h"
#include "interpose/labels/module_table.h"
#include "trace/record/notice.h"
#include "trace/text.h"

enum {
    MAX_FILE_BYTES = 64 * MIB,
    MAX_LINES = 1 << 18, /* of all files; a model of 100 layers has some 10^4 */
    NAME_BYTES = 120,
};

struct explained_line {
    char name[NAME_BYTES]; /* "buf3: addmm, gelu" */
    struct graph_node node;
};

/* One file may be the code of several graphs, each run by another module, so it may have several
 * explanations. They are numbered from 1. */
static struct compiled_tables {
    struct addr_map explanations; /* by file and module, and the first by file alone */
    struct addr_map lines;        /* of struct explained_line *, by explanation and line */
    uint32_t last_explanation;
} tables;

#define NO_GRAPH UINT32_MAX

static atomic_bool lacks_code, lacks_graph;

/* NULL unless it is a regular file of a reasonable size. The caller frees it. */
static char *read_file(const char *name)
{
    char *path = text_to_bytes(name), *code = NULL;
    int fd = path ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;
    struct stat status;
    if (fd >= 0 && fstat(fd, &status) == 0 && S_ISREG(status.st_mode) &&
        status.st_size <= (off_t)MAX_FILE_BYTES && (code = malloc(status.st_size + 1))) {
        ssize_t count = read(fd, code, status.st_size);
        code[count > 0 ? count : 0] = '\0';
    }
    if (fd >= 0)
        close(fd);
    free(path);
    return code;
}

/* A fused kernel's nodes are in order, so the last one makes its result. */
static const struct graph_node *last_node(uint32_t graph, struct text_span nodes, size_t *found)
{
    const struct graph_node *last = NULL;
    for (struct text_span name; graph != NO_GRAPH && (name = span_take_item(&nodes)).length;) {
        const struct graph_node *node = dynamo_find_node(graph, name.start, name.length);
        last = node && node->depth ? node : last;
        *found += node != NULL;
    }
    return last;
}

static bool is_in_piece(uint32_t module)
{
    const char *name = catalog_nn_module(&process_catalog, module)->name;
    return strncmp(name, TORCH_GRAPH_PIECE, strlen(TORCH_GRAPH_PIECE)) == 0;
}

/* Graphs first run in the order in which they were compiled, but one that allocates nothing goes
 * unseen. So this is the first that has most of the code's nodes, unless a later one has
 * clearly more. */
static uint32_t graph_of(const struct inductor_line *lines, size_t count, uint32_t module)
{
    enum { MOST_UNSEEN = 4, CLEAR_DIVISOR = 8 };
    if (dynamo_graph_is_whole() && is_in_piece(module))
        return NO_GRAPH;
    size_t named = 0;
    for (size_t i = 0; i < count; i++)
        for (struct text_span nodes = lines[i].nodes; span_take_item(&nodes).length;)
            named++;
    uint32_t best = NO_GRAPH;
    size_t to_beat = named / 2;
    for (uint32_t graph = 0; graph < min_u64(dynamo_graph_count(), MOST_UNSEEN); graph++) {
        size_t found = 0;
        for (size_t i = 0; i < count; i++)
            last_node(graph, lines[i].nodes, &found);
        if (found > to_beat) {
            best = graph;
            to_beat = found + found / CLEAR_DIVISOR;
        }
    }
    return best;
}

static void name_line(const struct inductor_line *line, char name[NAME_BYTES])
{
    static const char usual[] = "aten.";
    size_t used = snprintf(name, NAME_BYTES, "%.*s", (int)line->buffer.length,
                           line->buffer.length ? line->buffer.start : "");
    const char *separator = used ? ": " : "";
    struct text_span operators = line->operators;
    for (struct text_span item; used < NAME_BYTES && (item = span_take_item(&operators)).length;) {
        size_t skipped = strncmp(item.start, usual, strlen(usual)) == 0 ? strlen(usual) : 0;
        used += snprintf(name + used, NAME_BYTES - used, "%s%.*s", separator,
                         (int)(item.length - skipped), item.start + skipped);
        separator = ", ";
    }
}

static uint64_t line_key(uint32_t explanation, uint32_t line)
{
    return (uint64_t)explanation << 32 | line;
}

/* The modules are those of the `graph`'s nodes, or else the `backward` ones. */
static uint32_t explain_lines(const struct inductor_code *code, uint32_t graph,
                              struct backward_modules backward)
{
    uint32_t explanation = ++tables.last_explanation;
    lacks_code |= tables.lines.count + code->count > MAX_LINES;
    for (size_t i = 0, found = 0; i < code->count && tables.lines.count < MAX_LINES; i++) {
        struct explained_line **slot =
            addr_map_put(&tables.lines, line_key(explanation, code->lines[i].number));
        if (!slot || (!*slot && !(*slot = calloc(1, sizeof **slot))))
            break;
        name_line(&code->lines[i], (*slot)->name);
        const struct graph_node *node = last_node(graph, code->lines[i].nodes, &found);
        if (node)
            (*slot)->node = *node;
        else if (backward.of_lines)
            (*slot)->node = (struct graph_node){.module = backward.of_lines[i],
                                                .base_module = backward.base_module};
    }
    return explanation;
}

/* The file's first explanation stands unless a new graph awaits this code. */
static uint32_t explain_forward(const struct inductor_code *code, uint32_t module, uint32_t *first)
{
    uint32_t graph = graph_of(code->lines, code->count, module);
    for (size_t i = 0; !*first && graph == NO_GRAPH && i < code->count; i++)
        lacks_graph |= code->lines[i].nodes.length > 0;
    if (*first && graph == NO_GRAPH)
        return *first;
    uint32_t explanation = explain_lines(code, graph, (struct backward_modules){0});
    if (graph != NO_GRAPH) {
        gradients_keep_inputs(explanation, graph);
        dynamo_drop_graph(graph);
    }
    *first = *first ? *first : explanation;
    return explanation;
}

/* The first explanation has no modules, so it can stand for any that has no forward graph. */
static uint32_t explain_backward(const struct inductor_code *code, uint32_t module, uint32_t *first)
{
    if (!*first)
        *first = explain_lines(code, NO_GRAPH, (struct backward_modules){0});
    struct backward_modules modules = gradients_find_modules(code, module);
    uint32_t explanation = modules.of_lines ? explain_lines(code, NO_GRAPH, modules) : *first;
    free(modules.of_lines);
    return explanation;
}

/* `first` is the file's first explanation, which this sets if it is 0. */
static uint32_t explain_file(const char *file, uint32_t module, bool is_backward, uint32_t *first)
{
    uint32_t explanation = *first;
    if (!explanation || is_backward || dynamo_graph_count() > 0) {
        char *text = read_file(file);
        lacks_code |= !text && !*first;
        struct inductor_code code = inductor_read(text ? text : "");
        explanation = (is_backward ? explain_backward : explain_forward)(&code, module, first);
        free(code.lines);
        free(text);
    }
    if (!is_backward)
        gradients_note_forward(explanation, module);
    return explanation;
}

/* The compiler runs generated code too: it imports each file, backward graphs included, which loads
 * kernels and may take device memory, and it benchmarks candidates. That says nothing of which
 * graph the code is, or of the pass that it belongs to. */
static bool is_run_by_model(const struct function_info *function)
{
    return file_is_generated(function->file) && strcmp(function->name, "<module>") != 0 &&
           !dynamo_is_compiling();
}

static const struct explained_line *explain(struct python_frame frame, uint32_t module,
                                            bool is_backward)
{
    const struct function_info *function = catalog_function(&process_catalog, frame.function);
    if (!is_run_by_model(function))
        return NULL;
    const char *file = function->file;
    if (tables.explanations.capacity == 0) {
        tables.explanations = ADDR_MAP_OF(uint32_t);
        tables.lines = ADDR_MAP_OF(struct explained_line *);
    }
    if (!addr_map_reserve(&tables.explanations, 2))
        return NULL;
    uint64_t file_key = hash_text(HASH_SEED, file);
    addr_map_put(&tables.explanations, file_key);
    uint32_t *own = addr_map_put(&tables.explanations, hash_word(file_key, module));
    uint32_t *first = addr_map_get(&tables.explanations, file_key);
    if (!*own)
        *own = explain_file(file, module, is_backward, first);
    struct explained_line **slot = addr_map_get(&tables.lines, line_key(*own, frame.line));
    return slot ? *slot : NULL;
}

uint32_t compiled_frames(struct python_frame frame, const struct stack_parts *parts,
                         struct python_frame inner[MAX_INNER_FRAMES])
{
    _Static_assert(1 + NODE_FRAMES <= MAX_INNER_FRAMES, "the buffer's frame, and its node's");
    const struct explained_line *line = explain(frame, parts->nn_module, parts->is_backward);
    if (!line || !*line->name)
        return 0;
    inner[0] = (struct python_frame){intern_function(INDUCTOR_FILE, line->name), 0};
    memcpy(inner + 1, line->node.frames, line->node.depth * sizeof *inner);
    return 1 + line->node.depth;
}

uint32_t compiled_module_of(uint32_t stack, uint32_t module, bool is_backward)
{
    const struct catalog *catalog = &process_catalog;
    const struct python_part *part = stack_python(catalog, stack);
    uint32_t own_module = module;
    for (int up = is_in_piece(module) ? 2 : 0; up > 0; up--) /* past the piece and its graph */
        own_module = catalog_nn_module(catalog, own_module)->parent;
    for (uint32_t i = 0; tables.lines.count && i < part->depth; i++) {
        const struct explained_line *line = explain(part->frames[i], module, is_backward);
        if (line && line->node.module)
            return module_table_rebase(line->node.module, line->node.base_module, own_module);
    }
    return own_module;
}

void compiled_report_losses(void)
{
    if (lacks_code)
        notice("inductor_code", "some buffers of torch.compile aren't told apart: the code that "
                                "it generated is missing, or too large to read");
    if (lacks_graph)
        notice("dynamo_graph",
               "some buffers of torch.compile get no nn.Module or source line: "
               "their graph was compiled before CUDA started or in another process, or by a "
               "version of PyTorch that mempool doesn't know");
}

void compiled_atfork_child(void)
{
    tables = (struct compiled_tables){0};
    gradients_atfork_child();
}
