#include "trace/format/format.h"

#include <jansson.h>

#include "base/units.h"

/* Keeps the start line within what the reader takes, even if every byte needs escaping. */
enum { MAX_ARGV_BYTES = 64 * 1024 };

const char *const table_words[CATALOG_TABLES] = {"device", "module", "function", "python",
                                                 "native", "stack",  "scope",    "nn_module",
                                                 "label",  "notice", "fact",     "holders"};

static int append_piece(const char *bytes, size_t count, void *out)
{
    text_append(out, bytes, count);
    return 0;
}

/* Takes the reference to `line`, which is NULL if building it failed. */
static void put_line(struct text_buffer *out, json_t *line)
{
    if (json_dump_callback(line, append_piece, out, JSON_COMPACT) != 0)
        out->failed = true;
    text_append(out, "\n", 1);
    json_decref(line);
}

static json_int_t integer(uint64_t value)
{
    return (json_int_t)min_u64(value, INT64_MAX);
}

static json_t *text(const char *bytes)
{
    char valid[CATALOG_MAX_TEXT + 1];
    text_copy(valid, sizeof valid, bytes ? bytes : "");
    return json_string(valid);
}

/* NULL, which leaves the field out, for what isn't known. */
static json_t *text_if_any(const char *bytes)
{
    return bytes && *bytes ? text(bytes) : NULL;
}

static json_t *integer_if(bool known, uint64_t value)
{
    return known ? json_integer(integer(value)) : NULL;
}

void format_start(struct text_buffer *out, const struct process_info *process)
{
    json_t *argv = json_array();
    size_t bytes = 0;
    for (uint32_t i = 0; i < process->argc && i < CATALOG_MAX_ARGUMENTS; i++) {
        json_t *argument = text(process->argv[i]);
        bytes += json_string_length(argument);
        json_array_append_new(argv, argument);
        if (bytes > MAX_ARGV_BYTES)
            break;
    }
    bool limited = process->limit_bytes && process->limit_bytes <= MAX_EVENT_BYTES;
    put_line(out,
             json_pack("{ss si so si so* so* so* so* so* sI so so* so so*}", "ev", "start",
                       "format", TRACE_FORMAT, "host", text(process->host), "pid", process->pid,
                       "rank", integer_if(process->rank >= 0, process->rank), "local_rank",
                       integer_if(process->local_rank >= 0, process->local_rank), "role",
                       text_if_any(process->role), "job", text_if_any(process->job), "run",
                       text_if_any(process->run), "unix_ns", integer(process->unix_ns), "argv",
                       argv, "cwd", text_if_any(process->cwd), "pool", text(process->pool), "limit",
                       integer_if(limited, process->limit_bytes)));
}

void format_end(struct text_buffer *out, const struct process_end *end)
{
    put_line(out, json_pack("{ss sI si so*}", "ev", "end", "t", integer(end->t_ns), "status",
                            end->status, "audited", integer_if(end->audited, end->audited)));
}

static json_t *python_frames(const struct python_part *part)
{
    json_t *frames = json_array();
    for (uint32_t i = 0; i < part->depth; i++)
        json_array_append_new(frames, json_pack("[II]", integer(part->frames[i].function),
                                                integer(part->frames[i].line)));
    return frames;
}

static json_t *native_frames(const struct native_part *part)
{
    json_t *frames = json_array();
    for (uint32_t i = 0; i < part->depth; i++)
        json_array_append_new(frames,
                              json_pack("[II]", integer(part->frames[i].module),
                                        integer(min_u64(part->frames[i].offset, MAX_EVENT_BYTES))));
    return frames;
}

/* It repeats the user's own line, so that jq and SQL need no joins for the usual question. */
static json_t *stack_fields(const struct catalog *catalog, uint32_t id)
{
    const struct stack_info *stack = catalog_stack(catalog, id);
    struct source_line own = catalog_user_line(catalog, id);
    return json_pack("{sI sI ss* so* ss*}", "python", integer(stack->python), "native",
                     integer(stack->native), "file", own.file, "line",
                     integer_if(own.file, own.line), "name", own.function);
}

json_t *format_holders(const struct holders *holders)
{
    json_t *groups = json_array();
    for (const struct holder_group *group = holders->groups;
         group < holders->groups + holders->group_count; group++)
        json_array_append_new(groups,
                              json_pack("{so ss sI sI sI}", "path", text(group->path), "kind",
                                        holder_kind_words[group->kind], "bytes",
                                        integer(group->bytes), "storages", integer(group->storages),
                                        "viewed_bytes", integer(group->viewed_bytes)));
    return json_pack("{sI sI sI sI sb sb sb so}", "t_ns", integer(holders->t_ns), "objects",
                     integer(holders->objects), "found_bytes", integer(holders->found_bytes),
                     "live_bytes", integer(holders->live_bytes), "at_failure", holders->at_failure,
                     "stopped", holders->stopped, "lacks_graphs", holders->lacks_graphs, "groups",
                     groups);
}

/* It repeats the module's path, for the same reason. */
static json_t *label_fields(const struct catalog *catalog, const struct label_info *label)
{
    char path[CATALOG_MAX_TEXT + 1];
    catalog_nn_module_path(catalog, label->nn_module, path);
    json_t *sizes = *label->dtype ? json_array() : NULL;
    for (uint32_t i = 0; sizes && i < label->dimensions; i++)
        json_array_append_new(
            sizes, label->sizes[i] == SIZE_VARIES ? json_null() : json_integer(label->sizes[i]));
    return json_pack(
        "{so* ss* so* so*}", "nn_module", integer_if(label->nn_module, label->nn_module), "path",
        label->nn_module ? path : NULL, "dtype", text_if_any(label->dtype), "sizes", sizes);
}

static json_t *entry_fields(const struct catalog *catalog, enum catalog_table table, uint32_t id)
{
    const union catalog_entry *entry = catalog_get(catalog, table, id);
    switch (table) {
    case TABLE_DEVICE:
        return json_pack("{ss ss sI}", "uuid", entry->device.uuid, "name", entry->device.name,
                         "total", integer(entry->device.total_bytes));
    case TABLE_MODULE:
        return json_pack("{ss ss}", "path", entry->module.path, "build_id", entry->module.build_id);
    case TABLE_FUNCTION:
        return json_pack("{ss ss}", "file", entry->function.file, "name", entry->function.name);
    case TABLE_PYTHON:
        return json_pack("{so}", "frames", python_frames(&entry->python));
    case TABLE_NATIVE:
        return json_pack("{so}", "frames", native_frames(&entry->native));
    case TABLE_STACK:
        return stack_fields(catalog, id);
    case TABLE_NN_MODULE:
        return json_pack("{ss ss sI so*}", "name", entry->nn_module.name, "class",
                         entry->nn_module.class_name, "parent", integer(entry->nn_module.parent),
                         "earlier", integer_if(entry->nn_module.earlier, entry->nn_module.earlier));
    case TABLE_LABEL:
        return label_fields(catalog, &entry->label);
    case TABLE_NOTICE:
    case TABLE_FACT:
        return json_pack("{ss ss}", "name", entry->named.name, "text", entry->named.text);
    case TABLE_HOLDERS:
        return entry->holders ? format_holders(entry->holders) : json_object();
    default:
        return json_pack("{ss sI}", "name", entry->scope.name, "parent",
                         integer(entry->scope.parent));
    }
}

static void put_entry(struct text_buffer *out, const struct catalog *catalog,
                      enum catalog_table table, uint32_t id)
{
    bool device = table == TABLE_DEVICE;
    json_t *line =
        json_pack("{ss sI}", "ev", table_words[table], device ? "dev" : "id", integer(id - device));
    if (json_object_update_new(line, entry_fields(catalog, table, id)) != 0)
        out->failed = true;
    put_line(out, line);
}

void format_catalog_until(struct text_buffer *out, const struct catalog *catalog,
                          struct catalog_cursor *cursor, const struct catalog_cursor *until)
{
    for (uint64_t left = until->devices & ~cursor->devices; left; left &= left - 1)
        put_entry(out, catalog, TABLE_DEVICE, __builtin_ctzll(left) + 1);
    cursor->devices |= until->devices;
    for (int table = TABLE_DEVICE + 1; table < CATALOG_TABLES; table++)
        while (cursor->last_id[table] < until->last_id[table])
            put_entry(out, catalog, table, ++cursor->last_id[table]);
}

void format_catalog(struct text_buffer *out, const struct catalog *catalog,
                    struct catalog_cursor *cursor)
{
    /* Counted backwards, so that whatever a counted entry cites is counted too. */
    struct catalog_cursor now = {0};
    for (int table = CATALOG_TABLES - 1; table > TABLE_DEVICE; table--)
        now.last_id[table] = catalog_last_id(catalog, table);

    _Static_assert(MAX_DEVICES <= 64, "a bit each, since devices come in any order");
    for (uint32_t id = 1, last = catalog_last_id(catalog, TABLE_DEVICE); id <= last; id++)
        now.devices |= (uint64_t)catalog_has(catalog, TABLE_DEVICE, id) << (id - 1);
    format_catalog_until(out, catalog, cursor, &now);
}
