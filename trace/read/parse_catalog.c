/* Parses the lines that have strings: the start, the end, and the entries of the catalog. */
#include <string.h>

#include "trace/format/format.h"
#include "trace/read/parse.h"

/* The line being parsed. After the first error `ok` is false, and the values mean nothing. */
struct parser {
    const struct value *line;
    struct parse_error *fault;
    bool ok;
};

static int64_t optional_number(struct parser *parser, const char *name, int64_t min, int64_t max,
                               int64_t absent)
{
    parser->ok = parser->ok && parse_number(member_of(parser->line, name), name, min, max, &absent,
                                            parser->fault);
    return absent;
}

static int64_t take_number(struct parser *parser, const char *name, int64_t max)
{
    return optional_number(parser, name, 0, max, 0);
}

static int64_t required_number(struct parser *parser, const char *name, int64_t min, int64_t max)
{
    int64_t number = optional_number(parser, name, min, max, -1);
    if (parser->ok && number < 0)
        parser->ok = parse_error_set(parser->fault, "the line has no \"%s\"", name);
    return number;
}

static const char *as_text(struct parser *parser, const char *name, const struct value *value)
{
    if (parser->ok && value && value->type != VALUE_TEXT && value->type != VALUE_NULL)
        parser->ok = parse_error_set(parser->fault, "\"%s\" must be text", name);
    return value && value->type == VALUE_TEXT ? value->text : NULL;
}

static const char *take_text(struct parser *parser, const char *name)
{
    return as_text(parser, name, member_of(parser->line, name));
}

/* An empty one if it is absent or no list. */
static const struct value *take_list(struct parser *parser, const char *name)
{
    static const struct value empty = {VALUE_LIST, .span = 1};
    const struct value *list = member_of(parser->line, name);
    if (parser->ok && list && list->type != VALUE_LIST)
        parser->ok = parse_error_set(parser->fault, "\"%s\" must be a list", name);
    return list && list->type == VALUE_LIST ? list : &empty;
}

bool parse_start(const struct value *line, struct catalog *catalog, struct parse_error *fault)
{
    struct parser parser = {line, fault, true};
    int64_t format = required_number(&parser, "format", 1, INT64_MAX);
    if (format > TRACE_FORMAT)
        return parse_error_set(fault,
                               "the trace has format %lld, and this mempool reads up to %d; "
                               "use a newer mempool",
                               (long long)format, TRACE_FORMAT);

    const char *argv[CATALOG_MAX_ARGUMENTS];
    struct process_info process = {.argv = argv};
    const struct value *arguments = take_list(&parser, "argv");
    for (const struct value *word = arguments + 1;
         word < value_after(arguments) && process.argc < CATALOG_MAX_ARGUMENTS;
         word = value_after(word))
        argv[process.argc++] = as_text(&parser, "argv", word);
    process.host = take_text(&parser, "host");
    process.role = take_text(&parser, "role");
    process.job = take_text(&parser, "job");
    process.run = take_text(&parser, "run");
    process.pool = take_text(&parser, "pool");
    process.cwd = take_text(&parser, "cwd");
    process.pid = take_number(&parser, "pid", INT32_MAX);
    process.rank = optional_number(&parser, "rank", NO_RANK, INT32_MAX, NO_RANK);
    process.local_rank = optional_number(&parser, "local_rank", NO_RANK, INT32_MAX, NO_RANK);
    process.limit_bytes = take_number(&parser, "limit", INT64_MAX);
    process.unix_ns = take_number(&parser, "unix_ns", INT64_MAX);
    return parser.ok &&
           (catalog_set_process(catalog, &process) || parse_error_set(fault, NO_HOST_MEMORY));
}

bool parse_end(const struct value *line, struct process_end *end, struct parse_error *fault)
{
    struct parser parser = {line, fault, true};
    end->t_ns = take_number(&parser, "t", INT64_MAX);
    end->audited = take_number(&parser, "audited", INT64_MAX);
    end->status = optional_number(&parser, "status", INT32_MIN, INT32_MAX, 0);
    return parser.ok;
}

union frames {
    struct python_frame python[CATALOG_MAX_FRAMES];
    struct native_frame native[CATALOG_MAX_FRAMES];
};

/* Each frame is a pair: a function and a line, or a module and an offset. */
static uint32_t take_frames(struct parser *parser, enum catalog_table table, union frames *frames)
{
    const struct value *list = take_list(parser, "frames");
    if (list->size > CATALOG_MAX_FRAMES)
        parser->ok = parse_error_set(parser->fault, "the stack has %u frames, and the limit is %d",
                                     (unsigned)list->size, CATALOG_MAX_FRAMES);
    uint32_t depth = 0;
    for (const struct value *pair = list + 1; parser->ok && depth < list->size;
         pair = value_after(pair), depth++) {
        int64_t id = 0, place = 0, max_place = table == TABLE_PYTHON ? UINT32_MAX : INT64_MAX;
        parser->ok = ((pair->type == VALUE_LIST && pair->size >= 2) ||
                      parse_error_set(parser->fault, "a frame must be a pair")) &&
                     parse_number(pair + 1, "frames", 0, CATALOG_MAX_ID, &id, parser->fault) &&
                     parse_number(pair + 2, "frames", 0, max_place, &place, parser->fault);
        if (table == TABLE_PYTHON)
            frames->python[depth] = (struct python_frame){.function = id, .line = place};
        else
            frames->native[depth] = (struct native_frame){.module = id, .offset = place};
    }
    return depth;
}

/* Of a scope or an nn.Module. */
static uint32_t take_parent(struct parser *parser, const struct catalog *catalog,
                            enum catalog_table table, int64_t id)
{
    uint32_t parent = take_number(parser, "parent", id - 1);
    uint32_t depth = table == TABLE_SCOPE ? catalog_scope_depth(catalog, parent)
                                          : catalog_nn_module_depth(catalog, parent);
    if (parser->ok && parent && !catalog_has(catalog, table, parent))
        parser->ok = parse_error_set(parser->fault, "the parent, %s %u, is not defined",
                                     table_words[table], parent);
    if (parser->ok && depth >= CATALOG_MAX_NESTING)
        parser->ok = parse_error_set(parser->fault, "%ss nest deeper than the limit of %d",
                                     table_words[table], CATALOG_MAX_NESTING);
    return parent;
}

static struct label_info take_label(struct parser *parser, int64_t sizes[CATALOG_MAX_DIMENSIONS])
{
    struct label_info label = {take_text(parser, "dtype"), sizes, 0,
                               take_number(parser, "nn_module", CATALOG_MAX_ID)};
    const struct value *list = take_list(parser, "sizes");
    if (list->size > CATALOG_MAX_DIMENSIONS)
        parser->ok = parse_error_set(parser->fault, "the shape has %u sizes, and the limit is %d",
                                     (unsigned)list->size, CATALOG_MAX_DIMENSIONS);
    for (const struct value *size = list + 1; parser->ok && label.dimensions < list->size;
         size = value_after(size)) {
        sizes[label.dimensions] = SIZE_VARIES;
        parser->ok =
            size->type == VALUE_NULL ||
            parse_number(size, "sizes", 0, INT64_MAX, &sizes[label.dimensions], parser->fault);
        label.dimensions++;
    }
    return label;
}

static bool take_flag(struct parser *parser, const char *name)
{
    const struct value *flag = member_of(parser->line, name);
    if (parser->ok && flag && flag->type != VALUE_BOOLEAN)
        parser->ok = parse_error_set(parser->fault, "\"%s\" must be true or false", name);
    return parser->ok && flag && flag->integer;
}

/* A kind from a later version reads as a plain reference. */
static void take_holder_group(struct parser *parser, struct holder_group *group)
{
    const char *path = take_text(parser, "path"), *kind = take_text(parser, "kind");
    text_copy(group->path, sizeof group->path, path ? path : "");
    for (uint32_t each = 0; kind && each < HOLDER_KINDS; each++)
        if (strcmp(kind, holder_kind_words[each]) == 0)
            group->kind = each;
    group->bytes = take_number(parser, "bytes", INT64_MAX);
    group->storages = take_number(parser, "storages", INT64_MAX);
    group->viewed_bytes = take_number(parser, "viewed_bytes", INT64_MAX);
}

static const struct holders *take_holders(struct parser *parser, struct holders *holders)
{
    *holders = (struct holders){0};
    holders->t_ns = take_number(parser, "t_ns", INT64_MAX);
    holders->objects = take_number(parser, "objects", INT64_MAX);
    holders->found_bytes = take_number(parser, "found_bytes", INT64_MAX);
    holders->live_bytes = take_number(parser, "live_bytes", INT64_MAX);
    holders->at_failure = take_flag(parser, "at_failure");
    holders->stopped = take_flag(parser, "stopped");
    holders->lacks_graphs = take_flag(parser, "lacks_graphs");
    const struct value *list = take_list(parser, "groups");
    for (const struct value *group = list + 1;
         parser->ok && group < value_after(list) && holders->group_count < HOLDER_MAX_GROUPS;
         group = value_after(group)) {
        struct parser inner = {group, parser->fault, true};
        if (group->type == VALUE_OBJECT)
            take_holder_group(&inner, &holders->groups[holders->group_count++]);
        else
            inner.ok = parse_error_set(parser->fault, "a group of holders must be an object");
        parser->ok = inner.ok;
    }
    return holders;
}

bool parse_entry(const struct value *line, enum catalog_table table, struct catalog *catalog,
                 struct parse_error *fault)
{
    struct parser parser = {line, fault, true}, *from = &parser;
    int64_t id = table == TABLE_DEVICE ? required_number(from, "dev", 0, MAX_DEVICES - 1) + 1
                                       : required_number(from, "id", 1, CATALOG_MAX_ID);
    union frames frames;
    struct holders holders;
    int64_t sizes[CATALOG_MAX_DIMENSIONS];
    union catalog_entry entry;
    switch (table) {
    case TABLE_DEVICE:
        entry.device = (struct device_info){take_text(from, "uuid"), take_text(from, "name"),
                                            take_number(from, "total", MAX_EVENT_BYTES)};
        break;
    case TABLE_MODULE:
        entry.module = (struct module_info){take_text(from, "path"), take_text(from, "build_id")};
        break;
    case TABLE_FUNCTION:
        entry.function = (struct function_info){take_text(from, "file"), take_text(from, "name")};
        break;
    case TABLE_PYTHON:
        entry.python = (struct python_part){frames.python, take_frames(from, table, &frames)};
        break;
    case TABLE_NATIVE:
        entry.native = (struct native_part){frames.native, take_frames(from, table, &frames)};
        break;
    case TABLE_STACK:
        entry.stack = (struct stack_info){take_number(from, "python", CATALOG_MAX_ID),
                                          take_number(from, "native", CATALOG_MAX_ID)};
        break;
    case TABLE_NN_MODULE:
        entry.nn_module = (struct nn_module_info){take_text(from, "name"), take_text(from, "class"),
                                                  take_parent(from, catalog, table, id),
                                                  take_number(from, "earlier", id - 1)};
        break;
    case TABLE_LABEL:
        entry.label = take_label(from, sizes);
        break;
    case TABLE_NOTICE:
    case TABLE_FACT:
        entry.named = (struct named_text){take_text(from, "name"), take_text(from, "text")};
        break;
    case TABLE_HOLDERS:
        entry.holders = take_holders(from, &holders);
        break;
    default:
        entry.scope =
            (struct scope_info){take_text(from, "name"), take_parent(from, catalog, table, id)};
    }
    if (!parser.ok)
        return false;
    if (catalog_has(catalog, table, id))
        return table == TABLE_DEVICE || parse_error_set(fault, "%s %lld is defined twice",
                                                        table_words[table], (long long)id);
    return catalog_put(catalog, table, id, &entry) || parse_error_set(fault, NO_HOST_MEMORY);
}
