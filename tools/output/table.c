#include "tools/output/table.h"

#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include "tools/alloc.h"
#include "tools/output/text.h"

enum {
    GAP = 2,             /* before each column */
    MIN_TEXT_WIDTH = 12, /* a narrower text column would be useless */
};

struct table_column {
    bool right_aligned;
    size_t width;
};

struct title {
    size_t cell; /* the index of the cell that it precedes */
    char *text;
    bool is_quote; /* of the row above */
};

struct table {
    ARRAY_OF(struct table_column) columns;
    ARRAY_OF(char *) cells; /* row by row, the headings first */
    ARRAY_OF(struct title) titles;
    bool has_headings;
};

static void add_cell(struct table *table, size_t column_index, const char *text)
{
    char *safe = text_safe(text);
    struct table_column *column = &table->columns.items[column_index];
    column->width = max_u64(column->width, text_width(safe));
    *ARRAY_PUSH(&table->cells) = safe;
}

static void add_next_cell(struct table *table, const char *text)
{
    add_cell(table, table->cells.count % table->columns.count, text);
}

struct table *table_new(const char *heading, ...)
{
    struct table *table = must_calloc(1, sizeof *table);
    va_list headings;
    va_start(headings, heading);
    for (; heading; heading = va_arg(headings, const char *)) {
        bool right_aligned = heading[0] == '>';
        ARRAY_PUSH(&table->columns)->right_aligned = right_aligned;
        table->has_headings |= heading[right_aligned] != '\0';
        add_cell(table, table->columns.count - 1, heading + right_aligned);
    }
    va_end(headings);
    return table;
}

void table_text(struct table *table, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = must_vformat(format, arguments);
    va_end(arguments);
    add_next_cell(table, text);
    free(text);
}

void table_size(struct table *table, uint64_t bytes)
{
    add_next_cell(table, format_size(bytes).text);
}

void table_count(struct table *table, uint64_t count)
{
    add_next_cell(table, format_count(count).text);
}

void table_duration(struct table *table, uint64_t ns)
{
    add_next_cell(table, format_duration(ns).text);
}

void table_percent(struct table *table, uint64_t part, uint64_t whole)
{
    add_next_cell(table, format_percent(part, whole).text);
}

void table_note(struct table *table, const char *text)
{
    for (size_t i = 1; i < table->columns.count; i++)
        add_next_cell(table, "");
    add_next_cell(table, text);
}

void table_title(struct table *table, const char *text)
{
    *ARRAY_PUSH(&table->titles) = (struct title){table->cells.count, text_safe(text), false};
}

void table_quote(struct table *table, const char *text)
{
    *ARRAY_PUSH(&table->titles) = (struct title){table->cells.count, text_safe(text), true};
}

static struct table_column *widest_text_column(const struct table *table)
{
    struct table_column *widest = NULL;
    FOR_EACH (column, &table->columns)
        if (!column->right_aligned && column->width > (widest ? widest->width : MIN_TEXT_WIDTH))
            widest = column;
    return widest;
}

static void fit_columns(struct table *table)
{
    size_t width = 0;
    FOR_EACH (column, &table->columns)
        width += GAP + column->width;
    for (struct table_column *widest;
         width > TEXT_COLUMNS && (widest = widest_text_column(table));) {
        widest->width--;
        width--;
    }
}

static void print_row(const struct table *table, size_t first_cell)
{
    size_t pending_spaces = 0; /* printed only before text, so that no line ends in a space */
    for (size_t i = 0; i < table->columns.count && first_cell + i < table->cells.count; i++) {
        const struct table_column *column = &table->columns.items[i];
        char *text = text_shorten(table->cells.items[first_cell + i], column->width);
        size_t padding = minus_or_zero(column->width, text_width(text));
        pending_spaces += GAP + (column->right_aligned ? padding : 0);
        if (*text) {
            printf("%*s%s", (int)pending_spaces, "", text);
            pending_spaces = 0;
        }
        pending_spaces += column->right_aligned ? 0 : padding;
        free(text);
    }
    putchar('\n');
}

/* Indented within the last column, or as far to the left of that as it takes to show it whole. */
static void print_quote(const struct table *table, const char *safe)
{
    size_t indent = 2 * GAP;
    for (size_t i = 0; i + 1 < table->columns.count; i++)
        indent += GAP + table->columns.items[i].width;
    char *text = text_shorten(safe, TEXT_COLUMNS - 2 * GAP);
    printf("%*s%s\n", (int)min_u64(indent, TEXT_COLUMNS - text_width(text)), "", text);
    free(text);
}

void table_print(struct table *table)
{
    fit_columns(table);
    size_t per_row = table->columns.count, title = 0;
    for (size_t cell = table->has_headings ? 0 : per_row; cell <= table->cells.count;
         cell += per_row) {
        for (; title < table->titles.count && table->titles.items[title].cell <= cell; title++) {
            const struct title *each = &table->titles.items[title];
            if (each->is_quote)
                print_quote(table, each->text);
            else if (cell < table->cells.count)
                text_print("  %s", each->text);
        }
        if (cell < table->cells.count)
            print_row(table, cell);
    }

    FOR_EACH (each, &table->titles)
        free(each->text);
    free(table->titles.items);
    FOR_EACH (cell, &table->cells)
        free(*cell);
    free(table->cells.items);
    free(table->columns.items);
    free(table);
}
