#include "trace/format/fields.h"

#include "base/macros.h"
#include "trace/format/put_fields.h"

void field_set(const struct field *field, void *record, uint64_t value)
{
    void *at = (char *)record + field->offset;
    if (field->width == sizeof(uint64_t))
        *(uint64_t *)at = value;
    else if (field->width == sizeof(uint32_t))
        *(uint32_t *)at = value;
    else if (field->width == sizeof(int16_t))
        *(int16_t *)at = (int16_t)value;
    else if (field->type == FIELD_FLAG)
        *(uint8_t *)at = (*(uint8_t *)at & ~field->max) | (value ? field->max : 0);
    else
        *(uint8_t *)at = value;
}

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
