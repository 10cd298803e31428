#include "trace/format/fields.h"

#include "base/macros.h"
#include "trace/format/put_fields.h"

void fields_write(struct text_buffer *out, const struct line_layout *layout, const void *record)
{
    const struct field_table *const *tables = layout->tables;
    char *at =
        put_line_start(out, layout->kind, tables[0]->count + (tables[1] ? tables[1]->count : 0));
    if (!at)
        return;
    for (size_t i = 0; i < COUNT_OF(layout->tables) && tables[i]; i++)
        at = put_fields(at, tables[i]->fields, tables[i]->count, layout->kind_bit, record);
    put_line_end(out, at);
}
