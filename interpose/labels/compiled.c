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
#include "interpose/labels/dynamo.h"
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

static struct compiled_tables {
    struct addr_map files; /* that have been read, by the hash of the path */
    struct addr_map lines; /* of struct explained_line *, by that hash and the line's number */
} tables;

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
static const struct graph_node *last_node(unsigned age, struct text_span nodes)
{
    const struct graph_node *last = NULL;
    for (struct text_span name; (name = span_take_item(&nodes)).length;) {
        const struct graph_node *node = dynamo_find_node(age, name.start, name.length);
        last = node && node->depth ? node : last;
    }
    return last;
}

/* Code first runs right after its graph is compiled, so that is the newest unless an older one has
 * more of its nodes. KEPT_GRAPHS if none has any. */
static unsigned age_of_graph(const struct inductor_line *lines, size_t count)
{
    unsigned best = KEPT_GRAPHS;
    size_t most = 0, named = 0;
    for (size_t i = 0; i < count; i++)
        named += lines[i].nodes.length > 0;
    for (unsigned age = 0; age < KEPT_GRAPHS; age++) {
        size_t found = 0;
        for (size_t i = 0; i < count; i++)
            found += last_node(age, lines[i].nodes) != NULL;
        if (found > most) {
            most = found;
            best = age;
        }
    }
    lacks_graph |= named && !most;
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

static uint64_t line_key(const char *file, uint32_t line)
{
    return hash_word(hash_text(HASH_SEED, file), line);
}

static void explain_file(const char *file, bool is_backward)
{
    char *code = read_file(file);
    size_t count = 0;
    struct inductor_line *lines = code ? inductor_read(code, &count) : NULL;
    lacks_code |= !code || tables.lines.count + count > MAX_LINES;
    unsigned age = is_backward ? KEPT_GRAPHS : age_of_graph(lines, count);
    for (size_t i = 0; i < count && tables.lines.count < MAX_LINES; i++) {
        struct explained_line **slot = addr_map_put(&tables.lines, line_key(file, lines[i].number));
        if (!slot || (!*slot && !(*slot = calloc(1, sizeof **slot))))
            break;
        name_line(&lines[i], (*slot)->name);
        const struct graph_node *node = age < KEPT_GRAPHS ? last_node(age, lines[i].nodes) : NULL;
        if (node)
            (*slot)->node = *node;
    }
    free(lines);
    free(code);
}

static const struct explained_line *find_line(struct python_frame frame)
{
    const char *file = catalog_function(&process_catalog, frame.function)->file;
    struct explained_line **slot =
        file_is_generated(file) ? addr_map_get(&tables.lines, line_key(file, frame.line)) : NULL;
    return slot ? *slot : NULL;
}

uint32_t compiled_frames(struct python_frame frame, bool is_backward,
                         struct python_frame inner[MAX_INNER_FRAMES])
{
    _Static_assert(1 + NODE_FRAMES <= MAX_INNER_FRAMES, "the buffer's frame, and its node's");
    const char *file = catalog_function(&process_catalog, frame.function)->file;
    if (!file_is_generated(file))
        return 0;
    if (tables.files.capacity == 0) {
        tables.files = ADDR_MAP_OF(bool);
        tables.lines = ADDR_MAP_OF(struct explained_line *);
    }
    bool *is_read = addr_map_put(&tables.files, hash_text(HASH_SEED, file));
    if (is_read && !*is_read) {
        *is_read = true;
        explain_file(file, is_backward);
    }
    const struct explained_line *line = find_line(frame);
    if (!line || !*line->name)
        return 0;
    inner[0] = (struct python_frame){intern_function(INDUCTOR_FILE, line->name), 0};
    memcpy(inner + 1, line->node.frames, line->node.depth * sizeof *inner);
    return 1 + line->node.depth;
}

uint32_t compiled_module_of(uint32_t stack, uint32_t module)
{
    const struct catalog *catalog = &process_catalog;
    const struct python_part *part = stack_python(catalog, stack);
    for (uint32_t i = 0; tables.lines.count && i < part->depth; i++) {
        const struct explained_line *line = find_line(part->frames[i]);
        if (line && line->node.module)
            return module_table_rebase(line->node.module, line->node.base_module, module);
    }
    return module;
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
}
