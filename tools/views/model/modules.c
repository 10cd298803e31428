#include "tools/views/model/modules.h"

#include <stdio.h>

#include "tools/output/json.h"
#include "tools/output/table.h"
#include "tools/output/text.h"

enum { MOST_INDENTS = 12 };

static void put_size_if(struct table *table, bool is_shown, uint64_t bytes)
{
    table_text(table, "%s", is_shown && bytes ? format_size(bytes).text : "");
}

static void put_name(struct table *table, const struct module_row *row)
{
    char note[64] = "";
    if (row->usual_bytes)
        snprintf(note, sizeof note, "  <- %.3gx the rest",
                 (double)row->amount.bytes / row->copies / (double)row->usual_bytes);
    table_text(table, "%*s%s%s", 2 * (int)min_u64(row->depth, MOST_INDENTS), "", row->name->name,
               note);
}

void print_module_tree(const module_tree *tree)
{
    if (tree->count == 0) {
        text_print("  No tensor has an nn.Module here. That takes PyTorch's tensors of 1 MiB or "
                   "more, recorded with Python stacks by `mempool run`; a snapshot or a trace from "
                   "mempool 0.1 has none.");
        return;
    }
    uint64_t total_bytes = 0;
    FOR_EACH (row, tree)
        total_bytes += row->depth == 0 ? row->amount.bytes : 0;
    struct table *table =
        table_new(">bytes", ">share", ">each", ">own", "module", "largest own shape", NULL);
    FOR_EACH (row, tree) {
        table_size(table, row->amount.bytes);
        table_percent(table, row->amount.bytes, total_bytes);
        put_size_if(table, row->copies > 1, row->amount.bytes / row->copies);
        put_size_if(table, row->own_bytes < row->amount.bytes, row->own_bytes);
        put_name(table, row);
        table_text(table, "%s", row->shape ? row->shape->name : "");
    }
    table_print(table);
}

static json_t *name_or_null(const struct line *line)
{
    return line ? json_text(line->name) : json_null();
}

json_t *module_tree_json(const module_tree *tree)
{
    json_t *array = json_array();
    FOR_EACH (row, tree) {
        json_t *object = json_object();
        json_put(object, "name", name_or_null(row->name));
        json_put(object, "path", name_or_null(row->path));
        json_put(object, "class", name_or_null(row->class_name));
        json_put_u64(object, "depth", row->depth);
        json_put_u64(object, "copies", row->copies);
        json_put_u64(object, "bytes", row->amount.bytes);
        json_put_u64(object, "count", row->amount.count);
        json_put_u64(object, "own_bytes", row->own_bytes);
        json_put(object, "usual_bytes",
                 row->usual_bytes ? json_u64(row->usual_bytes) : json_null());
        json_put(object, "shape", name_or_null(row->shape));
        json_push(array, object);
    }
    return array;
}
