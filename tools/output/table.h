/* Prints aligned columns on stdout, within TEXT_COLUMNS. Cells are made safe for the terminal. If
 * the table is too wide, its widest text column is shortened. One thread at a time.
 *
 *     struct table *table = table_new(">live", ">blocks", "line", NULL);
 *     table_size(table, bytes);
 *     table_count(table, blocks);
 *     table_text(table, "%s", line->name);
 *     table_print(table);
 */
#pragma once

#include <stdint.h>

struct table;

/* One heading a column, then NULL. A leading '>' aligns the column to the right. If every heading
 * is empty, there is no row of them. */
__attribute__((sentinel)) struct table *table_new(const char *heading, ...);

/* Each fills the next cell; rows follow one another. */
__attribute__((format(printf, 2, 3))) void table_text(struct table *table, const char *format, ...);
void table_size(struct table *table, uint64_t bytes);
void table_count(struct table *table, uint64_t count);
void table_duration(struct table *table, uint64_t ns);
void table_percent(struct table *table, uint64_t part, uint64_t whole);

/* A row of its own beneath the last, with only the last column filled. */
void table_note(struct table *table, const char *text);

/* Text beneath the last row that may reach across all columns, and doesn't widen any. */
void table_quote(struct table *table, const char *text);

/* Text across all columns, above the next row. It is never cut. */
void table_title(struct table *table, const char *text);

/* Prints it, indented by two, and frees it. */
void table_print(struct table *table);
